/* The variables of a task inside a call: those of every sweep on its path. The engine tells only
 * those of top-level instances, so the rest are worked out from their indices. It
 * borrows the run's graphs. */
#ifndef TASKLOOM_JOBS_REPORTS_VARIABLES_H
#define TASKLOOM_JOBS_REPORTS_VARIABLES_H

#include "base/arena.h"
#include "base/map.h"
#include "engine/engine.h"
#include "jobs.pb-c.h"
#include "jobs/programs/parts.h"

struct sweep_scopes {
    struct map by_path;
    struct arena arena;
};

/* What is inside a sweep ends first, and so is visited before it. So if the job has sweeps inside
 * calls, a zeroed `scopes` needs a first visit of the run, without instances, by this visitor. */
bool sweep_scopes_need_survey(const struct parts *parts);
task_visitor sweep_scopes_survey;

void sweep_scopes_fini(struct sweep_scopes *scopes);

/* Call for each task of a visit, in its order. */
void sweep_scopes_note(struct sweep_scopes *scopes, const struct task_view *view);

/* Sets the task's `each`, from the arena and the scopes. */
void sweep_scopes_describe(const struct sweep_scopes *scopes, const struct task_view *view,
                           Wire__TaskReport *task, struct arena *arena);

#endif
