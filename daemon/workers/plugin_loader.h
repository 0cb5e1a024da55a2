/* A worker process's plugins: opening them, their `load` and `unload`, and telling the daemon of
 * their kernels. Main thread only. */
#ifndef TASKLOOM_WORKERS_PLUGIN_LOADER_H
#define TASKLOOM_WORKERS_PLUGIN_LOADER_H

#include "base/arena.h"
#include "base/vec.h"
#include "kernels/registry.h"
#include "proto/worker.pb-c.h"

/* Start it zeroed. It lasts as long as the process. */
struct plugin_loader {
    struct registry *registry;
    VEC(const struct kernel *) kernels; /* that the daemon is to have stand-ins for */
    VEC(struct plugin_state *) states;  /* in the order of loading */
};

/* `fds` are the plugins' files. */
bool plugin_loader_open(struct plugin_loader *self, const Worker__Load *load, const int *fds,
                        struct error *error);
bool plugin_loader_load(struct plugin_loader *self, const Worker__Load *load, struct error *error);
void plugin_loader_unload(struct plugin_loader *self);
void plugin_loader_describe(const struct plugin_loader *self, Worker__Ready *ready,
                            struct arena *arena);

#endif
