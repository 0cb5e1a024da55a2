/* Pools and made-up machines for tests. */
#ifndef TASKLOOM_TESTS_SUPPORT_POOLS_H
#define TASKLOOM_TESTS_SUPPORT_POOLS_H

#include "pool/worker.h"

struct test_pool {
    struct topology *topology;
    struct pool *pool;
};

/* A pool on `topology`, which it then owns; NULL means this machine. */
struct test_pool test_pool_create(struct topology *topology, uint32_t workers, uint64_t spin_ns);
void test_pool_destroy(struct test_pool *pool);

/* Runs a function on a worker, and waits for it. */
void test_pool_run(struct pool *pool, void (*function)(struct pool_worker *, void *),
                   void *context);

/* Waits until every worker is parked. */
void test_pool_await_idle(const struct pool *pool);

/* A kind of core: its CPUs as a list, and one hwloc info such as LinuxCapacity. */
struct test_core_kind {
    const char *cpus, *name, *value;
};

/* Writes the XML of a machine such as "pack:2 core:4 pu:2", and loads that. */
struct topology *test_machine(const char *shape, const struct test_core_kind *kinds, size_t count);

/* Sleeps in short steps until the condition holds. The suite's time limit ends a hopeless wait. */
#define await_condition(condition) \
    while (!(condition)) \
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL)

#endif
