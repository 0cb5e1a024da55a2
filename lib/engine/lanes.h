/* The lanes dispatcher: each worker goes down a fixed list of tasks, with no counters, and waits
 * only where the schedule has an event. */
#ifndef ENGINE_LANES_H
#define ENGINE_LANES_H

#include "engine/executor.h"

/* On a worker: runs a frame that has yet to begin. False, with nothing done, if it has tasks other
 * than plain and blocking kernels, or without memory. */
bool lanes_begin(struct executor *executor, struct frame *frame);

/* Does an ITEM_LANE. */
void lanes_continue(struct executor *executor, struct pool_item item);

#endif
