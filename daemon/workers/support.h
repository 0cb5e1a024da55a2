/* What kernels need beside the engine, in the daemon and in a worker process alike. */
#ifndef TASKLOOM_WORKERS_SUPPORT_H
#define TASKLOOM_WORKERS_SUPPORT_H

#include "base/vec.h"
#include "kernels/crash.h"
#include "value/memory.h"

struct config;
struct pool;

/* The built-ins, the plugins that come with the programs, and those in `folder` (or NULL). */
struct registry *support_create_registry(const char *folder, struct error *error);

/* For memory_options.busy, with the pool as `workers`. */
bool support_pool_is_busy(void *pool);

/* The daemon's own. */
struct support {
    struct memory *memory;
    struct variant_cache *variants;

    /* Installed plugins' crashes, which ended earlier daemons. */
    VEC(struct crash_note) crashes;
    VEC(struct crash_note) barred; /* those while loading, which are kept until an orderly stop */
    int crash_file;
};

/* Before anything runs on the pool. */
bool support_init(struct support *support, const struct config *config, struct pool *pool,
                  struct registry *registry, struct error *error);

/* Once the pool is destroyed and every plan and value released, and before the registry goes. */
void support_fini(struct support *support);

/* Forgets `crashes`, once each job that they name has the failure in its own record. */
void support_forget_crashes(struct support *support);

#endif
