/* One history: a scenario is run under random verbs and faults, and then helped to its end. */
#ifndef TASKLOOM_TESTS_SIM_HISTORY_H
#define TASKLOOM_TESTS_SIM_HISTORY_H

#include <stdbool.h>
#include <stdint.h>

/* Returns only if every check has passed, with a digest of all that happened. */
uint64_t history_run(uint64_t seed, bool verbose);

#endif
