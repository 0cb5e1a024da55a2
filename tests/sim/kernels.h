/* The kernels that a scenario's graphs name. What each does is up to its task's node. */
#ifndef TASKLOOM_TESTS_SIM_KERNELS_H
#define TASKLOOM_TESTS_SIM_KERNELS_H

#include "kernels/registry.h"
#include "scenario.h"

/* Those that are installed, or with `own` those of a graph's own plugin. */
void kernels_add(struct registry *registry, bool own);

/* How many kernels of this node are waiting for a cancel that only a user can give. */
uint32_t kernels_stuck(const struct node *node);

#endif
