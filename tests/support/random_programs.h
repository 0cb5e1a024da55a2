/* Random programs of every kind of task, and the world that they run in: two kernels, and an
 * outside that answers effects with a function of their path and inputs. Values are small whole f64
 * numbers, so that gradients are exact in any order of summing. */
#ifndef TASKLOOM_TESTS_SUPPORT_RANDOM_PROGRAMS_H
#define TASKLOOM_TESTS_SUPPORT_RANDOM_PROGRAMS_H

#include "support/engine_rig.h"

enum {
    GRAPHS = 4,
    PARAMS = 2,
    MOST_TASKS = 13,
    WHILE_TASK = 0, /* of each graph */
    LEFT_OUT = TASK_STATE_COUNT
};

/* A number from 0 to 2, or -1 for a failure. */
int64_t world_digit(uint64_t hash);

/* What `mix` claims as its derivative by each element of an input. */
double world_slope(uint32_t task, uint32_t input);

int64_t world_whim(const char *path, const void *input, size_t size);

struct rig *world_create_rig(void);

uint64_t world_fold_values(uint64_t hash, const struct value *values, uint32_t count);

/* Adds the effect to a sum that doesn't depend on the order. */
int64_t world_touch(uint64_t *sum, const char *path, const struct value *inputs, uint32_t count);

void world_answer(struct rig *rig, struct effect *effect);

/* For a rig from world_create_rig(). */
struct plan *random_plan(struct rig *rig, uint64_t *state);

#endif
