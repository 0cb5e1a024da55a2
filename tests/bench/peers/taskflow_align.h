/* What the module bench-taskflow-align.so exports: examples/align, written for Taskflow. */
#ifndef TASKLOOM_TESTS_BENCH_PEERS_TASKFLOW_ALIGN_H
#define TASKLOOM_TESTS_BENCH_PEERS_TASKFLOW_ALIGN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct alignment {
    const char *down, *across;
    size_t size; /* of each sequence */
    bool again;  /* time only a run of a graph that is already built */
};

/* Aligns on so many threads, and gives the seconds that it took. */
double bench_taskflow_align(const struct alignment *input, uint32_t threads, int32_t *score)
    __attribute__((visibility("default")));

#ifdef __cplusplus
}
#endif

#endif
