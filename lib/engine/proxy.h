/*
 * A run that lives in another process. A plan whose registry has a remote makes its runs through
 * that remote; such a run starts with a pointer to this table, where the engine's own have NULL,
 * and each function of engine.h passes it on. Its messages don't come through engine_next().
 */
#ifndef TASKLOOM_ENGINE_PROXY_H
#define TASKLOOM_ENGINE_PROXY_H

#include "engine/engine.h"
#include "engine/trace.h"

/* The start of a registry's remote. `create` is given parameters that have been checked. */
struct remote {
    struct run *(*create)(struct remote *remote, struct plan *plan,
                          const struct run_options *options, struct error *error);
};

struct run_proxy {
    __typeof__(run_start) *start;
    __typeof__(run_destroy) *destroy;
    __typeof__(run_cancel) *cancel;
    __typeof__(run_pause) *pause;
    __typeof__(run_step) *step;
    __typeof__(run_add) *add;
    __typeof__(run_check_add) *check_add;
    __typeof__(run_close) *close;

    __typeof__(effect_value) *effect_value;
    __typeof__(effect_started) *effect_started;
    __typeof__(effect_execute) *effect_execute;
    __typeof__(effect_complete) *effect_complete;

    __typeof__(run_summarize) *summarize;
    __typeof__(run_output) *output;
    __typeof__(run_output_cause) *output_cause;
    __typeof__(run_count) *count;
    __typeof__(run_task_count) *task_count;
    __typeof__(run_states) *states;
    __typeof__(run_visit) *visit;
    __typeof__(run_explain) *explain;
    __typeof__(run_trace) *trace;
};

static inline const struct run_proxy *run_proxy(const struct run *run)
{
    return *(const struct run_proxy *const *)(const void *)run;
}

#endif
