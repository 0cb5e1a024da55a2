/* What the two kinds of evaluation share: a kernel (evaluation_kernel.c), and a graph or a task. */
#ifndef TASKLOOM_ENGINE_EVALUATION_INTERNAL_H
#define TASKLOOM_ENGINE_EVALUATION_INTERNAL_H

#include "engine/evaluation.h"
#include "engine/run.h"

/* The start of either kind. */
struct evaluation {
    bool one_kernel;
};

struct evaluation *kernel_evaluation_start(struct engine *engine, const struct work *work,
                                           uint64_t tag, void *data, struct error *error);
void kernel_evaluation_steer(struct evaluation *base, struct work_control control);
bool kernel_evaluation_report(struct evaluation *base, enum report_depth depth,
                              struct work_report *report);
void kernel_evaluation_destroy(struct evaluation *base);

/* Puts the values in the report, and counts those that will be copied on their way. */
void report_set_values(struct work_report *report, const struct value *values, uint32_t count);

#endif
