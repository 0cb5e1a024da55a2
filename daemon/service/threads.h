/* Starting when the system is short of processes and threads. */
#ifndef TASKLOOM_SERVICE_THREADS_H
#define TASKLOOM_SERVICE_THREADS_H

#include "base/error.h"

#include <uv.h>

/* Sees whether `count` more threads or processes can be had. If not and it is `patient`, it logs
 * why and waits until they can, or until SIGTERM or SIGINT comes. */
bool threads_await_room(unsigned count, bool patient, struct error *error);

/* How many threads_start_libuv() takes. */
unsigned threads_of_libuv(void);
/* libuv would start its threads at their first use, and abort if it can't. */
void threads_start_libuv(uv_loop_t *loop);

#endif
