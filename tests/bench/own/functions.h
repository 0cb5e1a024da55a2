/* What the tasks of the suite `own` compute. The plugin and the peers' task bodies both call these,
 * and differ only in where they find the parents' values. */
#ifndef TASKLOOM_TESTS_BENCH_OWN_FUNCTIONS_H
#define TASKLOOM_TESTS_BENCH_OWN_FUNCTIONS_H

#include <stdint.h>

enum {
    OWN_TENSOR_LENGTH = 512 /* 4 KiB of i64 */
};

/* A task starts from its own number and mixes in each parent's value. The order matters. */
static inline uint64_t own_mix(uint64_t state, uint64_t parent)
{
    return state * 3 + parent;
}

/* Takes time in proportion to `steps`, since each step needs the one before. */
static inline uint64_t own_churn(uint64_t state, uint64_t steps)
{
    for (; steps > 0; steps--) {
        state = state * UINT64_C(0x9e3779b97f4a7c15) + 1;
        __asm__ volatile("" : "+r"(state));
    }
    return state;
}

static inline void own_tensor_start(uint64_t *restrict tensor, uint64_t task)
{
    for (uint64_t i = 0; i < OWN_TENSOR_LENGTH; i++)
        tensor[i] = task + i;
}

static inline void own_tensor_mix(uint64_t *restrict tensor, const uint64_t *restrict parent)
{
    for (uint64_t i = 0; i < OWN_TENSOR_LENGTH; i++)
        tensor[i] = own_mix(tensor[i], parent[i]);
}

#endif
