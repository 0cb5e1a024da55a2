/* Lanes: a static schedule. Each lane is a list of tasks that one thread runs in order, and an edge
 * between lanes is an event: a wait until the other lane has finished so many tasks.
 *
 * A schedule is plain data that never changes, so any thread may make, read or free one. */
#ifndef TASKLOOM_PLAN_LANES_H
#define TASKLOOM_PLAN_LANES_H

#include "plan/plan.h"

enum lane_class {
    LANE_COMPUTE,
    LANE_COMMUNICATION, /* blocking kernels, in the graph's order, on a thread of their own */
    LANE_SOURCE, /* of tasks only: one with no parents, put off until just before its first user */
};

/* A step is a task, with marks. */
#define STEP_SIGNALS (UINT32_C(1) << 31) /* another lane waits for it */
#define STEP_SOURCE (UINT32_C(1) << 30)
#define STEP_TASK (STEP_SOURCE - 1)

/* Step `step` of the waiting lane starts only once `lane` has finished `count` steps. */
struct lane_wait {
    uint32_t step, lane, count;
};

struct lane {
    enum lane_class kind;
    VEC(uint32_t) steps;
    VEC(struct lane_wait) waits; /* in the order of their steps */
};

/* Whether its first task has to wait for another lane. */
static inline bool lane_starts_late(const struct lane *lane)
{
    return lane->waits.count != 0 && lane->waits.items[0].step == 0;
}

struct lanes {
    uint64_t makespan; /* as the costs predict, in nanoseconds */
    uint32_t count;    /* none is empty */
    struct lane items[];
};

/* What the planner knows of a graph's tasks. */
struct lanes_input {
    const struct graph *graph;
    uint64_t *costs;         /* in nanoseconds, at least 1 */
    bool *blocking;          /* NULL if none is */
    const uint64_t *weights; /* what ranks go by instead of costs, or NULL */
};

/* Costs come from the `cost` hints. A task without one costs the mean of the hints or, if there are
 * none, `usual_ns`. False without memory. */
bool lanes_input_init(struct lanes_input *input, const struct plan_unit *unit, uint64_t usual_ns);
void lanes_input_fini(struct lanes_input *input);

static inline uint64_t lanes_weight(const struct lanes_input *input, uint32_t task)
{
    return (input->weights ? input->weights : input->costs)[task];
}

/* For each task, the cost of the longest path from its start to the graph's end. For free(); NULL
 * without memory. */
uint64_t *lanes_ranks(const struct lanes_input *input);

/* Makes at most `workers` compute lanes, with no event that the others imply. NULL without memory.
 */
struct lanes *lanes_create(const struct lanes_input *input, uint32_t workers);
/* The same, but for a small graph it tries several orders and keeps the shortest schedule. That
 * takes up to a millisecond more, and always gives the same result. */
struct lanes *lanes_search(const struct lanes_input *input, uint32_t workers);
void lanes_destroy(struct lanes *lanes);

enum {
    /* What an event is taken to cost. Lower: tasks scatter. Higher: lanes idle. */
    LANES_EVENT_NS = 80,
    /* The cost of a task of which nothing is known. */
    LANES_USUAL_NS = 1000,
};

#endif
