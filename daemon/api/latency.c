#include "api/latency.h"

#include "base/clock.h"

#include <math.h>

void latency_record(struct latency *latency, uint64_t nanoseconds)
{
    const int shift = 63 - LATENCY_STEP_BITS - __builtin_clzll(nanoseconds | LATENCY_STEPS);
    latency->buckets[(uint64_t)shift * LATENCY_STEPS + (nanoseconds >> shift)]++;
    latency->count++;
    latency->total += nanoseconds;
}

double latency_quantile(const struct latency *latency, double share)
{
    const double wanted = share * (double)latency->count;
    uint64_t seen = 0;
    for (int bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
        seen += latency->buckets[bucket];
        if (seen && (double)seen >= wanted) {
            const int shift = bucket < LATENCY_STEPS ? 0 : bucket / LATENCY_STEPS - 1;
            return ldexp(bucket - shift * LATENCY_STEPS + 1, shift) / (double)SECOND;
        }
    }
    return 0;
}
