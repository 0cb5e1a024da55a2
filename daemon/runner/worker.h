/*
 * Starts worker processes, which run launcher_options.worker_main as a user, and die with the
 * daemon. Loop thread only.
 */
#ifndef TASKLOOM_RUNNER_WORKER_H
#define TASKLOOM_RUNNER_WORKER_H

#include "runner/runners.h"

struct runner_worker;

/*
 * Fires once, when the worker and all that it started are gone; the handle dies with it. `status`
 * is waitpid()'s. `refusal` is NULL, or says why the worker never ran: with ERROR_DENIED if its
 * user may have none, and with ERROR_UNAVAILABLE for a shortage.
 */
typedef void runner_worker_ended_fn(void *data, int status, const struct error *refusal);

/* `*socket` gets the caller's end of a blocking Unix stream socket to the worker, usable at once.
 */
struct runner_worker *runners_start_worker(struct runners *runners, uid_t uid, int *socket,
                                           runner_worker_ended_fn *ended, void *data,
                                           struct error *error);

/* SIGKILL; `ended` follows. */
void runner_worker_kill(struct runner_worker *worker);

#endif
