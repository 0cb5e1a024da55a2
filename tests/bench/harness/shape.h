/* The graphs that contenders build: tasks and their parents, and nothing of any runtime's. */
#ifndef TASKLOOM_TESTS_BENCH_HARNESS_SHAPE_H
#define TASKLOOM_TESTS_BENCH_HARNESS_SHAPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct shape {
    char name[128];
    uint32_t count;
    uint32_t *starts; /* task's parents are from starts[task] up to starts[task + 1] */
    uint32_t *parents;
    bool ordered;    /* every parent comes before its child */
    double *seconds; /* a recorded workflow's durations, else NULL */
};

enum {
    SHAPE_KIND_COUNT = 7
};

/* chain, fanout, tree, wavefront, random, stencil2, stencil16. */
const char *shape_kind(size_t index);

/* One of those kinds; "layeredN", 32 wide with N = 2, 4, 8, 16 or 32 parents a task; or
 * "independent". It has `count` tasks, or for a wavefront the largest square within that. */
struct shape *shape_create(const char *name, uint32_t count);
/* The same graph with its tasks numbered in a random, but fixed, order. */
struct shape *shape_shuffle(const struct shape *shape);
void shape_destroy(struct shape *shape);

/* The tasks with parents before children; free it. Ends the program if there is a cycle. */
__attribute__((visibility("default"))) uint32_t *shape_order(const struct shape *shape);

/* Reads one WfFormat file, and is named after it. */
struct shape *shape_read_trace(const char *path);
/* Calls `visit` with each *.json of a folder, in the order of their names. */
void shape_each_trace(const char *folder, void (*visit)(const struct shape *, void *),
                      void *context);

/* SplitMix64: the same input always gives the same well-mixed output. */
static inline uint64_t shape_mix(uint64_t x)
{
    x = (x + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

#endif
