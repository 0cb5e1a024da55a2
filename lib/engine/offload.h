/* The engine's side of work.h: which of a run's tasks go to a worker process, and what their
 * reports do to the run. To the rest of the engine, work that is out is a kernel that is running.
 *
 * Such a run has ATTEND_REMOTE, so that every task passes offload_takes(), and is never walked. */
#ifndef TASKLOOM_ENGINE_OFFLOAD_H
#define TASKLOOM_ENGINE_OFFLOAD_H

#include "engine/activity.h"

/* One piece of work. From its letter on, only the owner's thread touches it. */
struct offload {
    struct work work;
    struct frame *frame;
    struct activity *activity; /* NULL for a whole graph */
    struct letter letter;
    struct list link;                /* in the run's `offloads.out` */
    VEC(struct memory_of_task) rows; /* the tasks inside its calls, as last reported */
    const struct value *originals;   /* of `inputs`, where large ones are replaced by copies */
    struct value inputs[];           /* borrowed, and followed by the path */
};

/* Makes a new run a remote one, if its plan's registry has a remote. */
void offload_init(struct run *run, const struct plan *plan);
void offload_fini(struct run *run);

/* The run's stop or its pause has changed. Any lock but the mail's may be held. */
void offload_steer(struct run *run);

/* Whether the task is to become an activity, which offload_task() or offload_kernel() then sends.
 */
bool offload_takes(const struct site *site);

/* Each gives false, with nothing done, if the work is to stay here. */
bool offload_frame(struct executor *executor, struct frame *frame);
bool offload_task(struct executor *executor, struct activity *activity);
/* Goes on with activity->after_kernel. */
bool offload_kernel(struct executor *executor, struct activity *activity);

void offload_destroy(struct offload *offload);
void offload_clear_rows(struct offload *offload);

/* ---- offload_values.c ---- */

/* Whether some input must be copied to shared memory, which is no job for the owner's thread. */
bool offload_needs_copies(const struct value *values, uint32_t count);
/* Replaces those inputs by copies, which the work that is out at one time shares. */
void offload_share_inputs(struct offload *offload);
void offload_unshare_inputs(struct offload *offload);

/* The step that brings an activity's outputs under the memory budget, and then takes its
 * `after_kernel`. */
void offload_budget_outputs(struct executor *executor, struct activity *activity);

#endif
