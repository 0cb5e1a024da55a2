/* How other threads call the loop. While the loop is polling anyway it watches a flag, which saves
 * the ringer a system call and the loop two.
 *
 * It is not a uv_async_t, for which a loop that has preempted the ringer spins until that returns.
 */
#ifndef TASKLOOM_NET_DOORBELL_H
#define TASKLOOM_NET_DOORBELL_H

#include "base/error.h"

#include <stdatomic.h>
#include <uv.h>

/* The flags are sequentially consistent. A ringer sets `rung` and then reads `watched`; the loop
 * clears `watched` and then reads `rung`. So one of them sees the other. A zeroed one never rings.
 */
struct doorbell {
    atomic_bool rung;
    atomic_bool watched;
    int fd;
    uv_poll_t poll;
    uv_check_t check; /* answers at the end of each turn */
    void (*answer)(void *data);
    void *data;
};

bool doorbell_init(struct doorbell *bell, uv_loop_t *loop, void (*answer)(void *data), void *data,
                   struct error *error);
/* Stops answering. The loop must run once more. */
void doorbell_close(struct doorbell *bell);
/* Once no thread can ring. */
void doorbell_fini(struct doorbell *bell);

/* The one call for any thread. Rings that come before an answer get one between them. */
void doorbell_ring(struct doorbell *bell);

/* Answers if the bell was rung, and says whether it was. */
bool doorbell_check(struct doorbell *bell);

/* While it is watched, the loop must not sleep. */
void doorbell_watch(struct doorbell *bell, bool watched);

#endif
