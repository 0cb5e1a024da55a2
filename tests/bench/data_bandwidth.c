/*
 * Elementwise kernels on tensors far larger than the caches, in bytes read and written a second.
 * The machine's bandwidth is the better of memcpy and a STREAM triad, on the same workers.
 */
#include "base/clock.h"
#include "base/mem.h"
#include "base/units.h"
#include "harness/bench.h"
#include "kernels/call.h"
#include "pool/parallel.h"
#include "pool/pool.h"
#include "value/memory.h"

#include <semaphore.h>

struct trial {
    struct pool_job job;
    struct pool *pool;
    sem_t done;
    double (*measure)(struct trial *trial, struct pool_worker *worker);
    double rate;

    struct registry *registry;
    struct kernel_env env;
    const struct elementwise_case *each;
    size_t size;
    struct value inputs[2], spare;
};

static const struct elementwise_case {
    const char *name, *kernel;
    enum value_type type;
    uint32_t tensors, scalars;
} cases[] = {
    {"elementwise/add-f32", "add", VALUE_F32, 2, 0},
    {"elementwise/div-f64", "div", VALUE_F64, 2, 0},
    {"elementwise/add-i64", "add", VALUE_I64, 2, 0},
    {"elementwise/scale-f32", "mul", VALUE_F32, 1, 1},
    {"elementwise/lt-f32", "lt", VALUE_F32, 2, 0},
    {"elementwise/relu-f32", "relu", VALUE_F32, 1, 0},
};

static double run_kernel(struct trial *trial, struct pool_worker *worker)
{
    const struct elementwise_case *each = trial->each;
    const struct value inputs[] = {trial->inputs[0],
                                   each->scalars ? value_f64(2) : trial->inputs[1]};
    struct value output;
    struct error error;
    struct kernel_call call;
    kernel_call_init(&call, &trial->env, NULL, &error);
    call.worker = worker;
    const struct kernel *kernel = registry_find(trial->registry, each->kernel, &error);
    if (!kernel || !kernel_call(&call, kernel, 0, inputs, each->tensors + each->scalars, &output))
        bench_fail("%s", error.message);
    const size_t moved = each->tensors * trial->size + value_view_of(&output).size;
    value_release(&output);
    return (double)moved;
}

static int copy_range(void *context, struct pool_worker *worker, uint64_t first, uint64_t end)
{
    struct trial *trial = context;
    const size_t share = trial->size / pool_size(trial->pool);
    (void)worker;
    memcpy((char *)trial->spare.as.box->data + first * share,
           (const char *)trial->inputs[0].as.box->data + first * share, (end - first) * share);
    return 0;
}

/* In as few pieces as there are workers, so that the C library picks its way for huge copies. */
static double run_copy(struct trial *trial, struct pool_worker *worker)
{
    pool_parallel_for(worker, pool_size(trial->pool), 1, copy_range, trial);
    return 2.0 * (double)trial->size;
}

TLK_VECTORISED __attribute__((optimize("O3"))) static int
triad_range(void *context, struct pool_worker *worker, uint64_t first, uint64_t end)
{
    const struct trial *trial = context;
    uint64_t *restrict out = trial->spare.as.box->data;
    const uint64_t *restrict a = trial->inputs[0].as.box->data, *restrict b =
                                                                    trial->inputs[1].as.box->data;
    (void)worker;
    for (uint64_t i = first; i < end; i++)
        out[i] = a[i] + 3 * b[i];
    return 0;
}

static double run_triad(struct trial *trial, struct pool_worker *worker)
{
    pool_parallel_for(worker, trial->size / sizeof(uint64_t), 1 << 16, triad_range, trial);
    return 3.0 * (double)trial->size;
}

static void on_worker(struct pool_job *job, struct pool_worker *worker, struct pool_item item)
{
    struct trial *trial = (struct trial *)job;
    (void)item;
    trial->measure(trial, worker); /* touches the pages */
    const uint64_t start = clock_now();
    const double bytes = trial->measure(trial, worker) + trial->measure(trial, worker);
    trial->rate = bytes / (double)(clock_now() - start);
    sem_post(&trial->done);
}

static double sample(struct trial *trial, double (*measure)(struct trial *, struct pool_worker *))
{
    trial->measure = measure;
    pool_inject(trial->pool, &trial->job, (struct pool_item){0});
    sem_wait(&trial->done);
    return trial->rate;
}

static double kernel_rate(void *trial)
{
    return sample(trial, run_kernel);
}

static double copy_rate(void *trial)
{
    return sample(trial, run_copy);
}

static double triad_rate(void *trial)
{
    return sample(trial, run_triad);
}

static struct value make_tensor(struct trial *trial)
{
    const enum value_type type = trial->each->type;
    const uint64_t count = trial->size / value_type_size(type);
    struct memory_claim claim = {.account = kernel_env_account(&trial->env)};
    struct value value;
    struct error error;
    if (!memory_allocate(&claim, &value, &(struct value_view){type, 1, &count, NULL, trial->size},
                         NULL, &error))
        bench_fail("%s", error.message);
    memset(value.as.box->data, 0x3f, trial->size); /* an ordinary number in every type */
    memory_unclaim(&claim, NULL, 0);
    return value;
}

static void compare(struct bench *bench, struct trial *trial)
{
    const struct bench_contender contenders[] = {{"taskloom", kernel_rate, trial},
                                                 {"memcpy", copy_rate, trial},
                                                 {"triad", triad_rate, trial}};
    trial->inputs[0] = make_tensor(trial);
    trial->inputs[1] = make_tensor(trial);
    trial->spare = make_tensor(trial);
    bench_compare(bench, &(struct bench_case){trial->each->name, "GB/s", true, .target = 0.8},
                  contenders, COUNT_OF(contenders));
    value_release_all(trial->inputs, 2);
    value_release(&trial->spare);
}

static void run_suite(struct bench *bench)
{
    struct error error;
    struct topology *topology = topology_create(NULL, &error);
    if (!topology)
        bench_fail("%s", error.message);
    const struct pool_options pool = {topology, pool_default_workers(topology, NULL), NULL,
                                      POOL_SPIN_NS};
    struct trial trial = {
        .job.run = on_worker,
        .pool = pool_create(&pool, &error),
        .registry = registry_create(&error),
        .env.memory = memory_create(&(struct memory_options){.limits.budget = 4 * GIB}, &error),
        .size = bench_size(bench, 512, 256, 1) * MIB};
    if (!trial.pool || !trial.registry || !trial.env.memory ||
        !registry_set_folder(trial.registry, TASKLOOM_BUILD_DIR "/lib/taskloom/plugins", &error))
        bench_fail("%s", error.message);
    sem_init(&trial.done, 0, 0);
    for (trial.each = cases; trial.each < cases + COUNT_OF(cases); trial.each++) {
        if (bench_wants(bench, trial.each->name))
            compare(bench, &trial);
    }
    pool_destroy(trial.pool);
    kernel_env_fini(&trial.env);
    memory_destroy(trial.env.memory);
    registry_destroy(trial.registry);
    topology_destroy(topology);
}

BENCH_SUITE("data", run_suite)
