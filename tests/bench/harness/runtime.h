/* A task runtime as the benchmarks drive it. Each peer is a module of its own, in C or C++, that
 * exports one as `bench_runtime`. */
#ifndef TASKLOOM_TESTS_BENCH_HARNESS_RUNTIME_H
#define TASKLOOM_TESTS_BENCH_HARNESS_RUNTIME_H

#include <sched.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "harness/shape.h"

/* What every task calls, through the pointer. */
struct workload {
    void (*body)(struct workload *workload, uint32_t task);
    bool empty; /* the body does nothing */
};

struct runtime_options {
    uint32_t threads;
    const int *cpus;     /* one for each thread to be pinned to */
    bool force_stealing; /* Taskloom's alone */
};

struct runtime {
    void *(*open)(const struct runtime_options *options);
    /* Calls `function` wherever graphs start most cheaply. The rest are called inside it. */
    void (*host)(void *self, void (*function)(void *), void *argument);
    void *(*build)(void *self, const struct shape *shape, struct workload *workload);
    void (*run)(void *self, void *graph);
    void (*drop)(void *self, void *graph);
    /* A parallel loop with one index for each thread. NULL if that isn't compared. */
    void (*launch)(void *self, struct workload *workload);
};

extern __attribute__((visibility("default"))) const struct runtime bench_runtime;
extern const struct runtime taskloom_runtime;

static inline void runtime_pin(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    (void)sched_setaffinity(0, sizeof(set), &set);
}

#ifdef __cplusplus
}

/* Adds each task's edges while it is still in the cache, unless parents may come later. */
template <typename AddTask, typename AddEdge>
void runtime_build(const shape *shape, AddTask add_task, AddEdge add_edge)
{
    for (uint32_t task = 0; !shape->ordered && task < shape->count; task++)
        add_task(task);
    for (uint32_t task = 0; task < shape->count; task++) {
        if (shape->ordered)
            add_task(task);
        for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
            add_edge(shape->parents[edge], task);
    }
}
#endif

#endif
