/* Fibers stand in for threads. One runs until it returns or waits, and the world goes on meanwhile.
 * Now and then it is also interrupted before it takes a lock, as a thread may be. */
#ifndef TASKLOOM_TESTS_SIM_VIRTUAL_FIBER_H
#define TASKLOOM_TESTS_SIM_VIRTUAL_FIBER_H

#include <stdbool.h>
#include <stdint.h>

#define FOR_EVER UINT64_MAX

/* Begins at once. `paused`, unless NULL, is called outside the fiber whenever that waits. */
void fiber_run(void (*body)(void *data), void (*paused)(void *data), void *data);

/* In a fiber: waits for this long, or until `wakes` gives true. That may be NULL. */
void fiber_wait(uint64_t duration, bool (*wakes)(const void *data), const void *data);

/* After each event: asks the waiting fibers whether it has woken them. */
void fibers_poll(void);

#endif
