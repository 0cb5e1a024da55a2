/* Timers on a thread of their own, so that waiting holds no worker and a busy pool delays no
 * deadline. Any thread. */
#ifndef TASKLOOM_ENGINE_TIMERS_H
#define TASKLOOM_ENGINE_TIMERS_H

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"
#include "base/heap.h"

struct timer {
    struct heap_node node;
    uint64_t due;                      /* on the monotonic clock */
    void (*fire)(struct timer *timer); /* called with no lock held; it may free the timer */
};

struct timers {
    pthread_mutex_t lock;
    pthread_cond_t changed, fired;
    struct heap heap;
    const struct timer *firing;
    pthread_t thread;
    bool started, stopping;
};

bool timers_init(struct timers *timers, struct error *error);
/* No timer may be left. */
void timers_fini(struct timers *timers);

void timers_start(struct timers *timers, struct timer *timer);
/* False if it has fired or is firing. */
bool timers_stop(struct timers *timers, struct timer *timer);
/* Also waits until it isn't firing, so the caller must hold no lock that `fire` takes. */
void timers_forget(struct timers *timers, struct timer *timer);

#endif
