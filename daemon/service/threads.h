/* Starting when the system is short of processes, threads or descriptors. */
#ifndef TASKLOOM_SERVICE_THREADS_H
#define TASKLOOM_SERVICE_THREADS_H

#include "base/error.h"

#include <uv.h>

/* Sees whether `count` more threads or processes can be had. If not and it is `patient`, it logs
 * why and waits until they can, or until SIGTERM or SIGINT comes. */
bool threads_await_room(unsigned count, bool patient, struct error *error);

/* uv_loop_init(). Where libuv would abort for lack of descriptors, this exits and says why. */
bool threads_init_loop(uv_loop_t *loop, struct error *error);

/* How many threads_start_libuv() takes. */
unsigned threads_of_libuv(void);
/* libuv would start its threads at their first use, and abort if it can't. If another program takes
 * the room that was there, this exits and says why. */
void threads_start_libuv(uv_loop_t *loop);

#endif
