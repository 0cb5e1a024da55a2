/* Gives memory that work has freed back to the system, once the daemon is quiet or has been busy
 * for half a minute. Until then the C library keeps it, which spares the next run its page faults.
 * An idle daemon runs no timer for this. Loop thread only. */
#ifndef TASKLOOM_SERVICE_TRIMMER_H
#define TASKLOOM_SERVICE_TRIMMER_H

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct trimmer {
    uv_timer_t timer;
    uv_work_t work;
    bool due;          /* the timer runs, or the work */
    unsigned put_off;  /* how many times, since the last trim */
    uint64_t cpu_time; /* the process's, when the timer was started or the last trim began */
};

void trimmer_init(struct trimmer *trimmer, uv_loop_t *loop);
/* The loop must run until it is dry. */
void trimmer_close(struct trimmer *trimmer);

/* The loop has had a turn, so something may have been freed. `data` is the trimmer. */
void trimmer_note_work(void *data);

#endif
