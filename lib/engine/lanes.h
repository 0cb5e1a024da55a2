/* The lanes dispatcher: each worker goes down a fixed list of tasks, with no counters, and waits
 * only where the schedule has an event. */
#ifndef TASKLOOM_ENGINE_LANES_H
#define TASKLOOM_ENGINE_LANES_H

#include "engine/executor.h"

/* On a worker: runs a frame that has yet to begin, or the rest of one that lanes_suit_rest(), whose
 * tasks have taken `task_ns` each. False, with nothing done, if it has tasks other
 * than plain and blocking kernels, or without memory. */
bool lanes_begin(struct executor *executor, struct frame *frame, uint64_t task_ns);

/* Whether a walk that is worth sharing should give way to lanes rather than to stealing. */
bool lanes_suit_rest(const struct frame *frame, uint64_t task_ns);

/* Does an ITEM_LANE. */
void lanes_continue(struct executor *executor, struct pool_item item);

#endif
