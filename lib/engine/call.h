/* Calls, switches and loops, which run in frames of their own, and bound values. States are given
 * as in engine/task.h. */
#ifndef TASKLOOM_ENGINE_CALL_H
#define TASKLOOM_ENGINE_CALL_H

#include "engine/executor.h"

/* Makes the callee's frame, unless the task ends without one. */
uint8_t call_enter(struct executor *executor, const struct site *site, struct frame **child);

/* An empty frame below the site, or NULL with executor->error. */
struct frame *call_create_frame(struct executor *executor, const struct site *site,
                                const struct plan_unit *unit);

/* At the end of a frame that has a parent. If it is a loop that goes on, readies it for its next
 * pass and returns true. */
bool call_next_pass(struct executor *executor, struct frame *frame);

/* The same, if it takes no more than moving a few scalars; else false, with nothing done. Values
 * are left in their slots, as a pass of a flat unit either overwrites them all or is the last. */
static inline bool call_next_pass_quickly(struct frame *frame)
{
    const struct plan_unit *unit = frame->unit;
    const struct value *condition = frame->condition;
    struct value carried[4];
    if (frame->pass + 1 >= frame->passes || !unit->flat || unit->output_count > COUNT_OF(carried) ||
        frame->activity || frame->stage || frame_marks(frame) || run_attention(frame->run) ||
        atomic_load_explicit(&frame->run->remembers, memory_order_relaxed) ||
        (condition && (condition->type != VALUE_BOOL || !condition->as.u8)))
        return false;
    for (uint32_t i = 0; i < unit->output_count; i++)
        if ((carried[i] = *frame_operand(frame, unit->outputs[i])).boxed)
            return false;
    for (uint32_t i = 0; i < COUNT_OF(carried) && i < unit->output_count; i++)
        frame->values[i] = carried[i];
    for (uint32_t task = 0; task < unit->task_count; task++)
        frame_set_state(frame, task, TASK_WAITING);
    frame->position = 0;
    frame->pass++;
    return true;
}

/* Otherwise: gives the frame's outputs to its task, and destroys it. A failure has been noted. */
uint8_t call_leave(struct executor *executor, struct frame *frame);

uint8_t call_bind(struct executor *executor, const struct site *site);

#endif
