/* A unit's lanes, kept between runs and replanned from measured costs.
 *
 * The first timetable comes from `cost` hints and the plan's mean task time. A few of its runs time
 * each task, and then a new one replaces it; so again whenever the tuner sees costs change. Runs
 * hold references, so a replaced timetable lasts until they end. Any thread. */
#ifndef TASKLOOM_ENGINE_LANES_TIMETABLE_H
#define TASKLOOM_ENGINE_LANES_TIMETABLE_H

#include "engine/frame.h"
#include "plan/lanes.h"

struct timetable {
    struct lanes *lanes;
    uint64_t mean_ns;      /* of a task; 0 if nothing is known */
    uint64_t longest_ns;   /* that a task is expected to take */
    _Atomic(void *) spare; /* the dispatcher's, to be freed with free() */
    _Atomic uint32_t references;
    struct tuner *tuner;

    /* Under the tuner's planning lock. */
    uint32_t era;
    uint32_t timings_left;
    bool lent;       /* a run is writing `times` */
    uint64_t *times; /* the least that each task has taken */
};

/* `task_ns` is what a walk has found tasks to take, or 0. NULL without memory. If `*times` is set,
 * the caller lowers each entry to that task's time, and then calls timetable_learn(). */
struct timetable *timetable_acquire(const struct frame *frame, uint64_t task_ns, uint64_t **times);
/* `frame` is NULL unless every task ran and was timed. */
void timetable_learn(struct timetable *table, const struct frame *frame);
/* NULL is fine. */
void timetable_release(struct timetable *table);

#endif
