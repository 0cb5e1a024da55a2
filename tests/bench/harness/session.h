/* What main.c shares with report.c. */
#ifndef TASKLOOM_TESTS_BENCH_HARNESS_SESSION_H
#define TASKLOOM_TESTS_BENCH_HARNESS_SESSION_H

#include "base/vec.h"
#include "harness/bench.h"

/* The cases that share a geometric mean. */
struct bench_group {
    char name[64];
    double log_sum, target;
    unsigned count;
};

struct bench {
    struct bench_options options;
    const char *suite;
    unsigned rows;
    VEC(struct bench_group) groups;
};

/* Prints the suite's geometric means, and forgets them. */
void bench_end_suite(struct bench *bench);

#endif
