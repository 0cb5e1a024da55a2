/* The inside of a host process: an engine whose owner, its main thread, speaks for the daemon. */
#ifndef TASKLOOM_WORKERS_INSIDE_H
#define TASKLOOM_WORKERS_INSIDE_H

#include "base/map.h"
#include "value/memory.h"
#include "workers/codec.h"

/* The memory's threads ask for budget through the main thread, one at a time. */
struct borrowing {
    pthread_mutex_t lock;
    pthread_cond_t granted;
    bool asking, sent;
    uint64_t wanted;
    struct memory_grant grant;
};

struct inside {
    struct stream stream;
    struct parcel in, out;
    int wake; /* an eventfd */
    atomic_bool asleep, woken;

    struct registry *registry;
    struct engine *engine;
    struct watch *watch;
    uint64_t spin;
    struct borrowing borrowing;

    struct plan *plans[HOST_PLAN_SLOTS];
    struct error plan_error; /* why the latest empty slot is */
    struct map runs;         /* by id */
    size_t running;

    struct pool *pool;
    char *bind;        /* the daemon's mode */
    uint64_t ended_at; /* when a run last did */
    uint64_t streak;   /* of runs that ended soon after one another; guest_send_end() counts */
    uint64_t streak_seen;
    bool pinned;
};

struct guest {
    struct inside *inside;
    uint32_t id;
    bool traced;
    struct run *run;
    VEC(struct plan *) parts;
    struct map graphs;  /* by address: the part in the high word, and the index in the low */
    struct map effects; /* by id */
    uint64_t last_effect;
    uint64_t copied_bytes;
};

/* Plugins' threads may be anywhere, so nothing is taken down in order. `why` may be NULL. */
_Noreturn void inside_leave(const char *why);

/* The host ends if it can't send: its daemon deals with that like any other death. */
void inside_send(struct inside *inside, uint32_t run, unsigned verb, const void *message);

void guest_start(struct inside *inside, uint32_t id, const Host__Start *start);
void guest_obey(struct guest *guest, unsigned verb, const void *message);
void guest_report(struct guest *guest, const struct message *message);
void guest_answer(struct guest *guest, const Host__Query *query);
void guest_send_end(struct guest *guest);

void guest_add_part(struct guest *guest, struct plan *plan);

Host__Place *guest_place(const struct guest *guest, const struct graph *graph, uint32_t task,
                         uint32_t top, const char *path);

#endif
