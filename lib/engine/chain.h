/* A chain is a row of plain, pure kernels of plugins, each the only child of the one before it and
 * reading nothing else but constants. Nothing outside can start between two of them, so among
 * effects it goes to a worker process as one piece of work, and the values inside it stay there. */
#ifndef TASKLOOM_ENGINE_CHAIN_H
#define TASKLOOM_ENGINE_CHAIN_H

#include "plan/plan.h"

/* How many tasks the chain has that begins with this one, up to `most`; 1 if there is none. The
 * unit must have its links. */
uint32_t chain_length(const struct plan_unit *unit, uint32_t task, uint32_t most);

/* For any task of a chain but the last. */
static inline uint32_t chain_next(const struct plan_unit *unit, uint32_t task)
{
    const struct plan_links *links = plan_links(unit);
    return links->edges[links->starts[task]] & EDGE_TASK;
}

#endif
