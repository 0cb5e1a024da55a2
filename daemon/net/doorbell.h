/* How other threads call the loop. While the loop is polling anyway it watches a flag, which saves
 * the ringer a system call and the loop two. */
#ifndef TASKLOOM_NET_DOORBELL_H
#define TASKLOOM_NET_DOORBELL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

/* The flags are sequentially consistent. A ringer sets `rung` and then reads `watched`; the loop
 * clears `watched` and then reads `rung`. So one of them sees the other. */
struct doorbell {
    atomic_bool rung;
    atomic_bool watched;
    uv_async_t async; /* its callback is doorbell_on_async() */
    void (*answer)(void *data);
    void *data;
};

/* Any thread. Rings that come before an answer get one between them. */
static inline void doorbell_ring(struct doorbell *bell)
{
    atomic_store(&bell->rung, true);
    if (!atomic_load(&bell->watched))
        (void)uv_async_send(&bell->async);
}

/* The rest is for the loop thread. This answers if the bell was rung, and says whether it was. */
static inline bool doorbell_check(struct doorbell *bell)
{
    if (!atomic_load(&bell->rung) || !atomic_exchange(&bell->rung, false))
        return false;
    bell->answer(bell->data);
    return true;
}

static inline void doorbell_on_async(uv_async_t *async)
{
    doorbell_check(async->data);
}

/* While it is watched, the loop must call doorbell_check() on each turn and never sleep. */
static inline void doorbell_watch(struct doorbell *bell, bool watched)
{
    atomic_store(&bell->watched, watched);
    if (!watched && atomic_load(&bell->rung))
        (void)uv_async_send(&bell->async);
}

#endif
