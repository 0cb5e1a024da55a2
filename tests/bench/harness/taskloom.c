/* Taskloom's engine as a runtime, with the daemon's default settings. A worker owns the engine, as
 * the other libraries' callers take part in their runs. */
#include "harness/runtime.h"

#include "base/mem.h"
#include "engine/engine.h"
#include "graph/builder.h"
#include "harness/bench.h"
#include "pool/parallel.h"
#include "pool/worker.h"

#include <semaphore.h>

struct hosted_engine {
    struct pool_job job;
    struct pool *pool;
    struct registry *registry;
    struct engine *engine;
    enum graph_dispatch dispatch;
    struct program spare;
    struct pool_worker *worker;
    void (*function)(void *);
    sem_t returned;
    alignas(POOL_LINE) struct workload *workload;
    alignas(POOL_LINE) _Atomic bool woken;
};

static void require(bool done, const struct error *error)
{
    if (!done)
        bench_fail("%s", error->message);
}

/* The engine calls a kernel through a pointer, so this stands for the empty body. */
static int empty_kernel(struct tlk_call *call)
{
    (void)call;
    return 0;
}

static int body_kernel(struct tlk_call *call)
{
    struct workload *workload = ((const struct hosted_engine *)call->kernel->data)->workload;
    workload->body(workload, call->task);
    return 0;
}

static void wake(void *data)
{
    atomic_store_explicit(&((struct hosted_engine *)data)->woken, true, memory_order_release);
}

static void run_hosted(struct pool_job *job, struct pool_worker *worker, struct pool_item item)
{
    struct hosted_engine *self = container_of(job, struct hosted_engine, job);
    self->worker = worker;
    self->function(item.subject);
    sem_post(&self->returned);
}

static void *open_engine(const struct runtime_options *options)
{
    struct error error;
    struct hosted_engine *self = mem_must(aligned_alloc(POOL_LINE, sizeof(*self)));
    *self = (struct hosted_engine){.job.run = run_hosted,
                                   .dispatch =
                                       options->force_stealing ? DISPATCH_STEALING : DISPATCH_AUTO};
    sem_init(&self->returned, 0, 0);
    struct topology *topology = topology_create(NULL, &error);
    require(topology, &error);
    self->pool =
        pool_create(&(struct pool_options){topology, options->threads, NULL, POOL_SPIN_NS}, &error);
    require(self->pool, &error);
    self->registry = registry_create(&error);
    require(self->registry, &error);
    const struct tlk_kernel kernels[] = {{.name = "empty", .run = empty_kernel},
                                         {.name = "body", .run = body_kernel, .data = self}};
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        require(registry_add(self->registry, &kernels[i], &error), &error);
    self->engine = engine_create(
        &(struct engine_options){.pool = self->pool, .wake = wake, .data = self}, &error);
    require(self->engine, &error);
    return self;
}

static void host(void *argument, void (*function)(void *), void *subject)
{
    struct hosted_engine *self = argument;
    self->function = function;
    pool_inject(self->pool, &self->job, (struct pool_item){.subject = subject});
    while (sem_wait(&self->returned) != 0)
        continue;
}

static void *build(void *argument, const struct shape *shape, struct workload *workload)
{
    struct hosted_engine *self = argument;
    struct program *program = &self->spare;
    self->workload = workload;
    struct graph *graph =
        program->graphs.count ? program->graphs.items[0] : mem_must(program_add_graph(program));
    uint32_t op = graph_named_op(graph, TASK_KERNEL, workload->empty ? "empty" : "body");
    for (uint32_t task = 0; task < shape->count; task++)
        graph_add_after(graph, graph_add_task(graph, op), shape->parents + shape->starts[task],
                        shape->starts[task + 1] - shape->starts[task]);
    struct error error;
    require(program_seal(program, &error), &error);
    struct plan_options options = {.registry = self->registry, .limits = &PROGRAM_DEFAULT_LIMITS};
    struct plan *plan = plan_compile(program, &options, &error);
    require(plan, &error);
    return plan;
}

static void await_end(struct hosted_engine *self)
{
    for (bool ended = false; !ended;) {
        pool_help_until(self->worker, &self->woken);
        atomic_store(&self->woken, false);
        struct message message;
        while (engine_next(self->engine, &message))
            ended |= message.kind == MESSAGE_ENDED;
    }
}

static void run_plan(void *argument, void *plan)
{
    struct hosted_engine *self = argument;
    struct error error;
    struct run *run =
        run_create(self->engine, plan, &(struct run_options){.dispatch = self->dispatch}, &error);
    require(run, &error);
    if (!run_start(run))
        await_end(self);
    struct run_summary summary;
    run_summarize(run, &summary);
    if (summary.state != TASK_SUCCEEDED)
        bench_fail("a run failed: %s", summary.cause.message);
    run_destroy(run);
}

static void drop(void *argument, void *plan)
{
    struct hosted_engine *self = argument;
    program_fini(&self->spare);
    plan_recycle(plan, &self->spare);
}

static int loop_body(void *context, struct pool_worker *worker, uint64_t begin, uint64_t end)
{
    (void)worker;
    struct workload *workload = context;
    for (uint64_t index = begin; index < end; index++)
        workload->body(workload, (uint32_t)index);
    return 0;
}

static void launch(void *argument, struct workload *workload)
{
    struct hosted_engine *self = argument;
    (void)pool_parallel_for(self->worker, pool_size(self->pool), 1, loop_body, workload);
}

const struct runtime taskloom_runtime = {open_engine, host, build, run_plan, drop, launch};
