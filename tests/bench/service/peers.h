/* What the service suite measures Taskloom against, and how it times a round trip. */
#ifndef TASKLOOM_TESTS_BENCH_SERVICE_PEERS_H
#define TASKLOOM_TESTS_BENCH_SERVICE_PEERS_H

#include "harness/bench.h"

#include <sched.h>

/* The median of round trips made for about `duration_ns`, in microseconds, each after `pause_ns` of
 * silence. */
double median_round_trip(void (*trip)(void *), void *context, uint64_t duration_ns,
                         uint64_t pause_ns);

/* Keeps this thread on the `index`th of its cores, and returns those. */
cpu_set_t stay_on_core(int index);

/* Round trips to a process that echoes on a Unix socket: with both sides polling on cores of their
 * own, or with both blocking and a pause before each. */
double echo_polling(uint64_t duration_ns);
double echo_blocking(uint64_t duration_ns, uint64_t pause_ns);

/* gearmand on loopback, one worker that does nothing, and a client. It is quickest with all three
 * on one core, or spread out, depending on the case. NULL if it is not installed. */
struct gearman;
struct gearman *gearman_start(bool one_core);
void gearman_stop(struct gearman *gearman);
double gearman_round_trip(struct gearman *gearman, uint64_t duration_ns);
/* Tasks a second, pipelined, until the worker has done the last. */
double gearman_rate(struct gearman *gearman, uint64_t count, bool background);

#endif
