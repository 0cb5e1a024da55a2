/*
 * A frame's stage: the shapes, builds and arena that its kernels run with.
 *
 * Before a frame's first task, stage_begin() infers every shape that its parameters decide, builds
 * what is missing in parallel, and takes an arena for its intermediates. The plan remembers all
 * that for the next frame with the same shapes. Shapes that only the run reveals are traced.
 */
#ifndef TASKLOOM_ENGINE_MEMORY_H
#define TASKLOOM_ENGINE_MEMORY_H

#include "kernels/launch.h"
#include "plan/plan.h"

struct pool;
struct stage;

/* Whether a frame with these parameters has any use for a stage. Cheap, and fine on any thread. */
static inline bool stage_is_wanted(const struct plan_unit *unit, const struct value *params)
{
    if (!unit->tasks)
        return false;
    bool boxed = false;
    for (uint32_t i = 0; i < unit->param_count; i++)
        boxed |= params[i].boxed != 0;
    for (size_t i = 0; unit->tiny && i < unit->constants.count; i++)
        boxed |= unit->constants.items[i].boxed != 0;
    return boxed || !unit->tiny;
}

struct stage_options {
    const struct plan_unit *unit;
    const struct value *params;
    struct pool *pool;
    bool keeps_values; /* a tape or an added task may read them later: nothing is overwritten */
};

/*
 * Runs plugins' code, so not on the loop thread; and not for a dry run. *stage may be left NULL.
 * On failure *task is one that is certain to fail, and call->error says why: run nothing then.
 */
bool stage_begin(struct stage **stage, const struct stage_options *options,
                 struct kernel_call *call, uint32_t *task);

/* Once no task of the frame runs or waits; its values may be released later. NULL is fine. */
void stage_end(struct stage *stage, struct kernel_env *env);

/*
 * Launches the kernel of call->base.task, past its short cut. Set the first four members of
 * `launch`, and `wait`. Pass NULL for a frame without a stage, and for an instance of a sweep.
 */
enum memory_answer stage_launch(struct stage *stage, const struct plan_unit *unit,
                                struct kernel_call *call, struct kernel_launch *launch);

#endif
