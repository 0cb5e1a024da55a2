/* The decisions behind `dispatch: auto` for one plan: times in, choices out, no clock and no lock.
 *
 * One dispatcher is the champion and runs the plan. Now and then a challenger gets a few runs, and
 * takes over if it is faster. Challenges are paid for out of time already spent on the plan, so a
 * plan that runs once pays for none, and one that runs for ever loses a percent or two. */
#ifndef TASKLOOM_ENGINE_TUNER_TRIALS_H
#define TASKLOOM_ENGINE_TUNER_TRIALS_H

#include "graph/keys.h"

#include <stdint.h>

enum {
    TRIALS_WINDOW = 3
};

struct trials {
    enum graph_dispatch champion;
    enum graph_dispatch challenger; /* DISPATCH_AUTO while there is none */
    uint32_t challenge_runs;
    uint64_t challenge_best;

    uint64_t runs; /* by the champion */
    uint64_t recent[TRIALS_WINDOW];
    uint64_t settled; /* the champion's time when costs last changed */
    uint32_t era;     /* counts those changes */

    uint64_t spent;                   /* on all runs */
    uint64_t floor;                   /* a serial run shorter than this can't be beaten */
    uint64_t ceiling;                 /* and one longer than this only ever gives way to stealing */
    uint64_t set_up;                  /* roughly what preparing a challenger costs */
    uint64_t due[DISPATCH_LANES + 1]; /* `spent` at each one's next challenge */
    uint32_t losses[DISPATCH_LANES + 1]; /* in a row */
};

/* A dispatcher that is left out of `allowed`, a set of bits, never challenges. */
void trials_init(struct trials *trials, uint32_t task_count, uint32_t input_count,
                 unsigned allowed);
enum graph_dispatch trials_choose(struct trials *trials);
void trials_record(struct trials *trials, enum graph_dispatch dispatch, uint64_t nanoseconds);

/* How long a run by the champion takes; 0 before the first. */
uint64_t trials_estimate(const struct trials *trials);
/* Roughly how long the tasks of one run take together. */
uint64_t trials_work(const struct trials *trials, uint32_t workers);

#endif
