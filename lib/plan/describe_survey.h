/* The facts about one graph that a description prints. */
#ifndef TASKLOOM_PLAN_DESCRIBE_SURVEY_H
#define TASKLOOM_PLAN_DESCRIBE_SURVEY_H

#include "plan/lanes.h"

struct survey {
    const struct plan_unit *unit;
    struct lanes_input input;
    struct lanes *lanes;
    bool hinted; /* some task has a `cost`; otherwise costs only count tasks */
    uint64_t edges, events;
    uint64_t work, span;   /* the cost of all tasks, and of the critical path */
    graph_words path;      /* the critical path */
    graph_words heads;     /* the first task of each chain of two or more */
    uint32_t *fused;       /* for each task: the next of its chain, or GRAPH_NONE */
    uint32_t arena_values; /* values that can live in the arena once their sizes are known */
};

bool survey_init(struct survey *survey, const struct plan_unit *unit, uint32_t workers,
                 struct error *error);
void survey_fini(struct survey *survey);

#endif
