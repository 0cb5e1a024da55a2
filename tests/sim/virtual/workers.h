/* Worker processes. They stand in for daemon/workers/process.c and the process behind it: each has
 * a real engine of its own, which exchanges the real protocol's frames with the daemon's side. */
#ifndef TASKLOOM_TESTS_SIM_VIRTUAL_WORKERS_H
#define TASKLOOM_TESTS_SIM_VIRTUAL_WORKERS_H

#include "kernels/registry.h"

/* `installed` is the registry of the daemon's own kernels. */
void workers_use_registry(struct registry *installed);

/* Kills one of the processes, if there is any, as the out-of-memory killer would. */
void workers_lose_one(void);

/* For a kernel of a graph's own plugin: whether its process has died, and a way to make it. */
bool worker_has_died(const struct tlk_call *call);
void worker_crash(const struct tlk_call *call);

#endif
