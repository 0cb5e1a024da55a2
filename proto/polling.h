/* Bounded polling, as both ends do it before they sleep on a socket.
 *
 * Waking a sleeper costs ten times a whole round trip between two pollers, so a short poll is worth
 * a try. It is wasted when the peer is slow, and harmful when the cores are oversubscribed, so each
 * poll that doesn't pay is followed by a growing number of waits with none. A zeroed one is ready.
 */
#ifndef TASKLOOM_PROTO_POLLING_H
#define TASKLOOM_PROTO_POLLING_H

#include "base/clock.h"
#include "base/macros.h"

#include <sched.h>
#include <stdbool.h>

enum {
    POLLING_SELFISH = 2 * MICROSECOND,     /* past this, whoever else wants the core gets it */
    POLLING_DISPLACED = 500 * MICROSECOND, /* a yield this long went to a thread that keeps cores */
    POLLING_MAX_REST = 64,
    POLLING_DISPLACED_REST = 1024,
};

struct polling {
    uint64_t started;
    uint64_t deadline;
    uint32_t rest;    /* waits to come that get no poll */
    uint32_t penalty; /* the length of the last rest */
};

/* Whether to poll now, for up to `budget` nanoseconds. */
static inline bool polling_begin(struct polling *polling, uint64_t now, uint64_t budget)
{
    if (polling->rest) {
        polling->rest--;
        return false;
    }
    polling->started = now;
    polling->deadline = now + budget;
    return budget != 0;
}

/* After a try that found nothing: whether to try again. */
static inline bool polling_continue(struct polling *polling)
{
    const uint64_t now = clock_now();
    if (now >= polling->deadline) {
        polling->rest = polling->penalty;
        polling->penalty = MIN(2 * polling->penalty + 1, POLLING_MAX_REST);
        return false;
    }
    if (now - polling->started < POLLING_SELFISH)
        return true;
    (void)sched_yield();
    if (clock_now() - now < POLLING_DISPLACED)
        return true;
    polling->rest = POLLING_DISPLACED_REST;
    return false;
}

/* After a try that found something. */
static inline void polling_paid(struct polling *polling)
{
    polling->penalty = 0;
}

#endif
