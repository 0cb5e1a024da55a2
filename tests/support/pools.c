#include "support/pools.h"

#include "base/mem.h"
#include "support/suite.h"

#include <hwloc.h>

struct test_pool test_pool_create(struct topology *topology, uint32_t workers, uint64_t spin_ns)
{
    struct error error;
    struct test_pool made = {.topology = topology};
    if (!topology)
        assert_succeeds(made.topology = topology_create(NULL, &error));
    struct pool_options options = {made.topology, workers, "all", spin_ns};
    assert_succeeds(made.pool = pool_create(&options, &error));
    return made;
}

void test_pool_destroy(struct test_pool *pool)
{
    pool_destroy(pool->pool);
    topology_destroy(pool->topology);
}

struct errand {
    struct pool_job job;
    void (*function)(struct pool_worker *, void *);
    _Atomic bool done;
};

static void run_errand(struct pool_job *job, struct pool_worker *worker, struct pool_item item)
{
    struct errand *errand = container_of(job, struct errand, job);
    errand->function(worker, item.subject);
    errand->done = true;
}

void test_pool_run(struct pool *pool, void (*function)(struct pool_worker *, void *), void *context)
{
    struct errand errand = {.job.run = run_errand, .function = function};
    pool_inject(pool, &errand.job, (struct pool_item){.subject = context});
    await_condition(errand.done);
}

void test_pool_await_idle(const struct pool *pool)
{
    for (uint32_t i = 0; i < pool_size(pool); i++)
        await_condition(pool_worker_status(pool, i).state == POOL_PARKED);
}

struct topology *test_machine(const char *shape, const struct test_core_kind *kinds, size_t count)
{
    hwloc_topology_t machine;
    ck_assert(hwloc_topology_init(&machine) == 0);
    ck_assert(hwloc_topology_set_synthetic(machine, shape) == 0);
    ck_assert(hwloc_topology_load(machine) == 0);
    for (size_t i = 0; i < count; i++) {
        hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
        hwloc_bitmap_list_sscanf(cpus, kinds[i].cpus);
        struct hwloc_info_s info = {unconst(kinds[i].name), unconst(kinds[i].value)};
        ck_assert(hwloc_cpukinds_register(machine, cpus, -1, 1, &info, 0) == 0);
        hwloc_bitmap_free(cpus);
    }
    const char *folder = suite_directory();
    char *path = mem_printf("%s/machine.xml", folder);
    ck_assert(hwloc_topology_export_xml(machine, path, 0) == 0);
    hwloc_topology_destroy(machine);

    struct error error;
    struct topology *topology = topology_create(&(struct topology_source){path, folder}, &error);
    assert_succeeds(topology);
    free(path);
    return topology;
}
