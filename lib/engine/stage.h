/*
 * A frame's stage: the shapes, builds and arena that its kernels run with.
 *
 * Before a frame's first task, stage_begin() infers every shape that its parameters decide, builds
 * what is missing in parallel, and takes an arena for its intermediates. The plan remembers all
 * that for the next frame with the same shapes. Shapes that only the run reveals are traced.
 *
 * A frame that passes nothing but scalars needs none of this, and has no stage. Where that can't be
 * known ahead, the frame starts without one, and gets it when a kernel first asks for memory.
 */
#ifndef TASKLOOM_ENGINE_STAGE_H
#define TASKLOOM_ENGINE_STAGE_H

#include "kernels/launch.h"
#include "plan/plan.h"

struct frame;
struct frame_stage;

/* Whether a frame with these parameters may have a use for a stage. Cheap, and fine on any thread.
 */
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

/*
 * Runs plugins' code, so not on the loop thread; and not for a dry run. It may leave frame->stage
 * NULL. On failure *task is one that is certain to fail, and call->error says why: run nothing
 * then.
 */
bool stage_begin(struct frame *frame, struct kernel_call *call, uint32_t *task);

/* Once no task of the frame runs or waits; its values may be released later. */
void stage_end(struct frame_stage *stage, struct kernel_env *env);

/* For calls whose `frame` is a struct frame: puts their outputs in its arena. */
extern const struct kernel_placer stage_placer;

/* kernel_launch() for the task in call->base.task, with what its frame knows ahead. Set the first
 * four members of `launch`, and `wait`. An instance of a sweep knows nothing ahead. */
enum memory_answer stage_launch(const struct frame *frame, bool instance, struct kernel_call *call,
                                struct kernel_launch *launch);

/* After an ACTION_KERNEL task has succeeded. If its outputs have other sizes than last time,
 * another worker starts to infer and build for the tasks that follow it. */
void stage_note_outputs(struct frame_stage *stage, uint32_t task, const struct value *outputs);

#endif
