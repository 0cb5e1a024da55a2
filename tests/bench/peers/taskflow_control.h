/* What the module bench-taskflow-control.so exports. */
#ifndef TASKLOOM_TESTS_BENCH_PEERS_TASKFLOW_CONTROL_H
#define TASKLOOM_TESTS_BENCH_PEERS_TASKFLOW_CONTROL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Computes *result from the argument on so many threads, and gives the seconds that it took. */
typedef double control_work(uint32_t threads, int64_t argument, int64_t *result);

struct control_peer {
    control_work *loop, *fib;
};

extern const struct control_peer bench_control_peer __attribute__((visibility("default")));

#ifdef __cplusplus
}
#endif

#endif
