/* What jobs and calls have in common: a run's options come from a request, and its outcome goes
 * into a report. Loop thread only. */
#ifndef TASKLOOM_JOBS_PROGRAMS_RUNS_H
#define TASKLOOM_JOBS_PROGRAMS_RUNS_H

#include "api/named_values.h"
#include "base/arena.h"
#include "engine/engine.h"
#include "jobs.pb-c.h"

/* Every run's `data` points to one of these, which is given that run's messages. */
struct run_handler {
    void (*handle)(struct run_handler *handler, const struct message *message);
};

/* Sets the options that `wire` has, which may be NULL. They may point into the arena. */
bool run_options_from_wire(struct run_options *options, const Wire__RunOptions *wire,
                           struct arena *arena, struct error *error);

/* These fill a report, and borrow from the run and the plan. */

/* Its state, error and stats. */
void run_report_outcome(struct run *run, Wire__JobReport *report, struct arena *arena);
/* The outputs that an ended run has made, for the request's next reply. A client that takes
 * descriptors gets the large ones as sealed memfds. */
void run_report_outputs(struct run *run, const struct graph *graph, Wire__JobReport *report,
                        struct request *request);

Wire__TaskCounts counts_to_wire(const uint64_t states[TASK_STATE_COUNT]);

#endif
