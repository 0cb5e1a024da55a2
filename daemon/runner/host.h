/*
 * Starts plugin hosts: processes that run launcher_options.host_main as a user, and die with the
 * daemon. Loop thread only.
 */
#ifndef TASKLOOM_RUNNER_HOST_H
#define TASKLOOM_RUNNER_HOST_H

#include "runner/runners.h"

struct runner_host;

/*
 * Fires once, when the host and all that it started are gone; the handle dies with it. `status` is
 * waitpid()'s. `refusal` is NULL, or says why the host never ran.
 */
typedef void runner_host_ended_fn(void *data, int status, const char *refusal);

/* `*socket` gets the caller's end of a blocking Unix stream socket to the host, usable at once. */
struct runner_host *runners_start_host(struct runners *runners, uid_t uid, int *socket,
                                       runner_host_ended_fn *ended, void *data,
                                       struct error *error);

/* SIGKILL; `ended` follows. */
void runner_host_kill(struct runner_host *host);

#endif
