/* OpenMP tasks with `depend` clauses, on pinned threads that never sleep (see lineup.c). It keeps
 * no graph: every run creates the tasks anew, parents first. */
#include "harness/runtime.h"

#include <omp.h>
#include <stdlib.h>

struct openmp_graph {
    const struct shape *shape;
    struct workload *workload;
    uint32_t *order; /* NULL if the shape is in order */
    char tokens[];
};

static void *open_team(const struct runtime_options *options)
{
    omp_set_num_threads((int)options->threads);
#pragma omp parallel
    runtime_pin(options->cpus[omp_get_thread_num()]);
    return NULL;
}

static void host(void *self, void (*function)(void *), void *argument)
{
    (void)self;
    function(argument);
}

static void *build(void *self, const struct shape *shape, struct workload *workload)
{
    (void)self;
    struct openmp_graph *graph = malloc(sizeof(*graph) + shape->count);
    if (!graph)
        abort();
    *graph = (struct openmp_graph){shape, workload, shape->ordered ? NULL : shape_order(shape)};
    return graph;
}

/* A function of its own, as the dependency lists stay on the stack until it returns. */
static __attribute__((noinline)) void create_task(struct openmp_graph *graph, uint32_t task)
{
    struct workload *workload = graph->workload;
    /* NOLINTBEGIN(clang-analyzer-deadcode.DeadStores): the pragma reads them */
    const uint32_t *parents = graph->shape->parents + graph->shape->starts[task];
    int count = (int)(graph->shape->starts[task + 1] - graph->shape->starts[task]);
    /* NOLINTEND(clang-analyzer-deadcode.DeadStores) */
    /* clang-format off */
#pragma omp task firstprivate(workload, task) depend(out: graph->tokens[task]) \
    depend(iterator(i = 0:count), in: graph->tokens[parents[i]])
    /* clang-format on */
    workload->body(workload, task);
}

static void run(void *self, void *argument)
{
    (void)self;
    struct openmp_graph *graph = argument;
#pragma omp parallel
#pragma omp single nowait
    for (uint32_t i = 0; i < graph->shape->count; i++)
        create_task(graph, graph->order ? graph->order[i] : i);
}

static void drop(void *self, void *argument)
{
    (void)self;
    struct openmp_graph *graph = argument;
    free(graph->order);
    free(graph);
}

static void launch(void *self, struct workload *workload)
{
    (void)self;
#pragma omp parallel
    workload->body(workload, (uint32_t)omp_get_thread_num());
}

const struct runtime bench_runtime = {open_team, host, build, run, drop, launch};
