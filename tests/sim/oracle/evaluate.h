/* Goes through a graph as docs/graphs.md and docs/jobs.md describe, taking what commands and impure
 * kernels gave from what was seen to happen.
 *
 * What a stop catches depends on timing, so each task gets the set of ends that an undisturbed run
 * could have given it. The job's report narrows that set, and an empty one is a fault. */
#ifndef TASKLOOM_TESTS_SIM_ORACLE_EVALUATE_H
#define TASKLOOM_TESTS_SIM_ORACLE_EVALUATE_H

#include "oracle/oracle.h"

/* Whether `retry` has to run a task again, and whether it may. */
struct staleness {
    bool must, may;
};

struct fate {
    unsigned may;
    uint64_t value; /* if it may have succeeded */
    uint64_t ended; /* the last end among its commands and impure kernels, and those before it */
    struct staleness stale;
};

/* What a task gets from its parents and its caller. */
struct sim_start {
    unsigned may; /* MAY_RUN, and the ways to end without running */
    uint64_t input, selection, ready;
    struct staleness stale;
};

struct sim_evaluation {
    struct sim_job *job;
    enum stop cancelled;    /* at most */
    bool failed_fast;       /* perhaps */
    uint32_t failures;      /* at most */
    uint32_t explained;     /* executions that nothing can have undone */
    struct error complaint; /* why the first task that has no possible end has none */
};

/* Fills in a fate for each of the scope's tasks, whose paths begin with `prefix`. */
void evaluate_scope(struct sim_evaluation *self, const struct sim_scope *scope, const char *prefix,
                    const struct sim_start *caller, struct fate *fates);

/* The end of a call or sweep, from those of the tasks in it. `well` is its end if none of them
 * fails or is cancelled. */
struct fate fates_combine(const struct fate *fates, uint32_t count, unsigned well,
                          unsigned stopped);

/* Such as "failed or cancelled". */
const char *fate_describe(unsigned may);

#endif
