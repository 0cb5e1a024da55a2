/* What jobs and calls have in common: a run's options come from a request, and its outcome goes
 * into a report. Loop thread only. */
#ifndef TASKLOOM_JOBS_RUNS_H
#define TASKLOOM_JOBS_RUNS_H

#include "base/arena.h"
#include "base/macros.h"
#include "engine/engine.h"
#include "jobs.pb-c.h"

struct request;

/* Every run's `data` points to one of these, which is given that run's messages. */
struct run_handler {
    void (*handle)(struct run_handler *handler, const struct message *message);
};

/* Puts each value at its parameter's position in `values`, which has a zeroed place for every
 * parameter of the graph. Release them afterwards, also on failure. */
bool run_params_take(struct request *request, const struct graph *graph,
                     Wire__NamedValue *const *params, size_t count, struct value *values,
                     struct error *error);

/* Checks and copies a value that is no parameter, or maps its descriptor. */
bool named_value_take(struct request *request, const Wire__NamedValue *named, struct value *value,
                      struct error *error);

/* Sets the options that `wire` has, which may be NULL. They may point into the arena. */
bool run_options_from_wire(struct run_options *options, const Wire__RunOptions *wire,
                           struct arena *arena, struct error *error);

/* These fill a report from the arena, and borrow from the run and the plan. */

/* Its state, error and stats. */
void run_report_outcome(struct run *run, Wire__JobReport *report, struct arena *arena);
/* The outputs that an ended run has made. */
void run_report_outputs(struct run *run, const struct graph *graph, Wire__JobReport *report,
                        struct arena *arena);

Wire__TaskCounts counts_to_wire(const uint64_t states[TASK_STATE_COUNT]);

/* Borrows the name, and the value's box if it has one. */
Wire__NamedValue *named_value_to_wire(const char *name, struct value value, struct arena *arena);

/* The same for the request's next reply, where a large value goes as a sealed memfd if the client
 * takes those. `enclosed` counts them, from 0. */
Wire__NamedValue *named_value_enclose(struct request *request, const char *name, struct value value,
                                      uint32_t *enclosed);

/* Borrow. */
static inline ProtobufCBinaryData wire_text(const char *text)
{
    return (ProtobufCBinaryData){text ? strlen(text) : 0, unconst(text)};
}

static inline struct span wire_span(ProtobufCBinaryData bytes)
{
    return (struct span){bytes.len ? (const char *)bytes.data : "", bytes.len};
}

#endif
