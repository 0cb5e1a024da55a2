/* A pipeline's three functions, each over buffers of 1 MB. */
#ifndef TASKLOOM_TESTS_BENCH_DATA_KERNELS_H
#define TASKLOOM_TESTS_BENCH_DATA_KERNELS_H

#include <stdint.h>

enum {
    BUFFER_WORDS = 250000,
    BRANCHES = 4
};

struct pipeline_functions {
    void (*source)(uint32_t *out, uint32_t seed);
    /* `out` may be `in`. More rounds take longer. */
    void (*mix)(uint32_t *out, const uint32_t *in, uint32_t rounds);
    uint32_t (*sink)(const uint32_t *const in[BRANCHES]);
};

#endif
