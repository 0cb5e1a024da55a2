/* Waiting for children in a poll() loop, as the launcher and the runners both do. */
#ifndef TASKLOOM_RUNNER_PROCESS_CHILDREN_H
#define TASKLOOM_RUNNER_PROCESS_CHILDREN_H

#include <stdint.h>

/*
 * Makes the caller a subreaper, and returns a descriptor that is readable after a SIGCHLD; or -1.
 * It also blocks SIGXFSZ, so that a limit on file sizes is an error like a full disk.
 */
int children_watch(void);

/* Clears the descriptor. Reap afterwards. */
void children_acknowledge(int signals);

/* poll()'s timeout for a time on the monotonic clock. UINT64_MAX is never. */
int wait_milliseconds(uint64_t deadline);

#endif
