/* A histogram of durations, exact to an eighth of each, in constant space. A zeroed one is empty.
 */
#ifndef TASKLOOM_API_LATENCY_H
#define TASKLOOM_API_LATENCY_H

#include <stdint.h>

enum {
    LATENCY_STEP_BITS = 3,
    LATENCY_STEPS = 1 << LATENCY_STEP_BITS, /* buckets in each doubling */
    LATENCY_BUCKETS = (64 - LATENCY_STEP_BITS + 1) * LATENCY_STEPS,
};

struct latency {
    uint64_t count;
    uint64_t total; /* nanoseconds */
    uint64_t buckets[LATENCY_BUCKETS];
};

void latency_record(struct latency *latency, uint64_t nanoseconds);

/* The duration that `share` (0 to 1) of those recorded did not exceed, in seconds. */
double latency_quantile(const struct latency *latency, double share);

#endif
