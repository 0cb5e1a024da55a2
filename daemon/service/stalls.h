/* Measures how long the loop keeps its clients waiting. Loop thread only.
 *
 * A turn lasts from the moment when the loop stops waiting for events until it waits again. Part of
 * a long turn may be the machine's doing, when the thread is ready to run but has no core. The rest
 * is a stall: the loop computed, or blocked on a lock or a system call. */
#ifndef TASKLOOM_SERVICE_STALLS_H
#define TASKLOOM_SERVICE_STALLS_H

#include <stdint.h>
#include <uv.h>

/* Nanoseconds, since the loop began. */
struct stall_record {
    uint64_t turn;      /* the longest, whatever made it so */
    uint64_t stall;     /* the longest without its waits for a core */
    uint64_t computing; /* the longest without any waits */
    uint64_t overruns;  /* how many stalls were longer than the 20 ms that we aim for */
};

/* The kernel's account of the loop's thread. */
struct thread_times {
    uint64_t taken;
    uint64_t running;
    uint64_t runnable; /* waiting for a core */
};

struct stalls {
    struct stall_record longest;
    uint64_t woke; /* 0 before the first turn */
    struct thread_times times;
    pthread_t thread;
    int schedstat;
    uv_check_t after_wait;
    uv_prepare_t before_wait;
    void (*worked)(void *data);
    void *data;
};

/* Call it before any other prepare handle is started, as libuv runs the oldest last. `worked` is
 * called at the end of a turn, at most once in a few milliseconds. */
void stalls_start(struct stalls *stalls, uv_loop_t *loop, void (*worked)(void *data), void *data);
/* The loop must run once more. */
void stalls_close(struct stalls *stalls);

#endif
