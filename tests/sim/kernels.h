/* The kernels that a scenario's graphs name. What each does is up to its task's node. */
#ifndef TASKLOOM_TESTS_SIM_KERNELS_H
#define TASKLOOM_TESTS_SIM_KERNELS_H

#include "engine/work.h"
#include "kernels/registry.h"
#include "scenario.h"

/* Adds those of a graph's own plugin for a worker process, or with NULL those that are installed.
 */
void kernels_add(struct registry *registry, void *process);

/* The daemon has the last report of this work; or the process has died before it sent that. */
void kernels_note_report(const struct work *work);
void kernels_note_loss(const struct work *work);

/* How many kernels of this node are waiting for a cancel that only a user can give. */
uint32_t kernels_stuck(const struct node *node);

#endif
