/* Turns programs that nobody vouches for into plans: at once when they are small, and otherwise off
 * the loop. Loop thread only. */
#ifndef TASKLOOM_JOBS_PROGRAMS_COMPILE_H
#define TASKLOOM_JOBS_PROGRAMS_COMPILE_H

#include <sys/types.h>
#include <uv.h>

#include "base/list.h"
#include "plan/plan.h"

struct config;
struct plan_cache;
struct workers;

/* The daemon has one, which lasts until its loop has run dry. */
struct compiler {
    uv_loop_t *loop;
    const struct config *config;
    struct registry *registry;
    struct plan_cache *plans;
    struct workers *workers;
    bool stopped;        /* set at shutdown: whatever finishes from then on fails */
    struct list running; /* off the loop; this and the next start zeroed */
    struct list waiting;
};

struct compile_order {
    uid_t owner;
    struct program *program;   /* is emptied; or NULL to unpack `packed` */
    struct span packed;        /* must last until the callback */
    struct registry *registry; /* for an addition: that of the job; else NULL */
    bool pack;                 /* give the stored form too */
    bool check_files;          /* with its parameters' defaults, as no run is made of it now */
    bool load_afresh;          /* its plugins, for workers_keep() */
    bool validate_only;        /* give the program, and no plan */
};

/* The callback may move any of these out, leaving zeros. What it leaves is released. */
struct compiled {
    struct plan *plan;
    struct program program;
    struct buffer packed;
};

/* `compiled` is NULL on an error. */
typedef void compiled_fn(void *data, struct compiled *compiled, const struct error *error);

/* `done` is called once, perhaps before this returns. */
void compile_program(struct compiler *compiler, const struct compile_order *order,
                     compiled_fn *done, void *data);

#endif
