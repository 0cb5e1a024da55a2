/* A job's programs as the store has them, between being read and being compiled. */
#ifndef TASKLOOM_JOBS_PROGRAMS_PACKED_H
#define TASKLOOM_JOBS_PROGRAMS_PACKED_H

#include "jobs/programs/parts.h"
#include "store/history.h"

/* A zeroed one is empty. */
struct packed_parts {
    VEC(struct buffer) list;

    /* While they are compiled. */
    struct compiler *compiler;
    struct compile_order order;
    struct parts *parts;
    bool waiting;  /* for the compiler */
    bool stepping; /* a call further up the stack goes on to the next part */
    struct error *failure;
    store_done_fn *done;
    void *data;
};

void packed_parts_fini(struct packed_parts *packed);

/* Copies the next program. */
bool packed_parts_add(struct packed_parts *packed, struct span program, struct error *error);

/* Compiles them in order into `parts`, which starts empty. `done` is called once, perhaps before
 * this returns, and may free `packed`. */
void packed_parts_compile(struct packed_parts *packed, struct compiler *compiler,
                          const struct compile_order *order, struct parts *parts,
                          store_done_fn *done, void *data);

#endif
