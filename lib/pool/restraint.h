/* When a thief should keep its hands off. One for each worker, used by that worker alone.
 *
 * In a narrow graph of short tasks, stealing moves every step between two cores, and is slower than
 * leaving it all to one. How short depends on how far apart the cores are, so the thief measures:
 * after a burst of steals from one victim it stands back for a moment, and stays back for as long
 * as the work goes faster without it. The measure is the sum of the two deques' `top`, which grows
 * when either is robbed or runs dry. A wide graph does neither when left alone, and nor does a
 * victim that is stuck in a long task, so in those the thief soon returns. */
#ifndef TASKLOOM_POOL_RESTRAINT_H
#define TASKLOOM_POOL_RESTRAINT_H

#include "pool/deque.h"

struct restraint {
    const struct deque *victim; /* of this burst */
    uint64_t since;
    int64_t progress; /* at `since` */
    uint32_t steals, burst;

    uint64_t until; /* 0 unless it is standing back */
    uint64_t window;
    uint32_t windows;
    uint64_t step_ns; /* the pace while it was stealing */

    uint64_t stolen_at; /* when the present work was stolen, or 0 */
    uint64_t pause;
};

void restraint_note_steal(struct restraint *restraint, const struct deque *own,
                          const struct deque *victim, uint64_t now);

/* Call on becoming idle. Gives how long to wait before stealing from anyone: steals that yield
 * next to nothing make that longer and longer, and good ones undo it. */
uint64_t restraint_on_idle(struct restraint *restraint, const struct deque *own, uint64_t now);

bool restraint_allows(struct restraint *restraint, const struct deque *own,
                      const struct deque *victim, uint64_t now);

#endif
