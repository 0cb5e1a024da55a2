/* What a task means, whichever dispatcher reaches it: whether it runs, running it, and what its end
 * does to values and states. The dispatchers only decide when. */
#ifndef TASKLOOM_ENGINE_TASK_H
#define TASKLOOM_ENGINE_TASK_H

#include "engine/executor.h"

enum task_step {
    STEP_ENDED,
    STEP_CHILD, /* it has a frame, yet to begin, whose end will be its own */
    STEP_LATER, /* an activity has it and will release it, or it waits for files */
    STEP_SHORT, /* of memory: open its frame, then call task_await_memory() */
    STEP_HELD,  /* the gate is shut, and nothing has happened */
};

/* The general form of task_start(). */
enum task_step task_start_carefully(struct executor *executor, struct frame *frame, uint32_t task,
                                    struct frame **child);

/* Notes that one of the frame's tasks has ended in this state. */
static inline void task_mark_frame(struct frame *frame, uint8_t state)
{
    if (state != TASK_SUCCEEDED)
        frame_mark(frame, state == TASK_FAILED      ? MARK_FAILED
                          : state == TASK_CANCELLED ? MARK_CANCELLED
                                                    : MARK_SKIPPED);
}

/* Ends a task whose outputs, if it succeeded, are in its slots. */
void task_conclude(struct frame *frame, uint32_t task, uint8_t state);

/* Ends a task whose kernel, or whatever else it did, failed with executor->error. */
void task_fail(struct executor *executor, struct frame *frame, uint32_t task);

/* Readies the executor to run kernels of this frame. */
static inline void task_prepare(struct executor *executor, struct frame *frame)
{
    executor->call.frame = frame;
    executor->call.cancelled = &frame->run->stopping[frame->tolerance];
}

/* Has the task started again once there is memory for it. */
void task_await_memory(struct frame *frame, uint32_t task);

/* A built-in's short cut, for one or two inputs. False if it has not run. */
static ALWAYS_INLINE bool task_take_shortcut(const struct frame *frame,
                                             const struct plan_task *planned)
{
    const uint32_t *operands = frame->unit->operands + planned->operands;
    const struct value inputs[] = {*frame_operand(frame, operands[0]),
                                   *frame_operand(frame, operands[planned->input_count - 1])};
    return !(inputs[0].boxed | inputs[1].boxed | inputs[0].origin | inputs[1].origin) &&
           planned->kernel->shortcut(inputs, frame->values + planned->slot);
}

static ALWAYS_INLINE enum kernel_outcome task_call_bare(struct kernel_call *call, uint32_t task,
                                                        const struct plan_task *planned)
{
    call->base.task = task;
    return kernel_run_bare(call, planned->kernel) ? KERNEL_GAVE_SCALARS : KERNEL_FAILED;
}

/* Puts the task's inputs in call->in. False unless they are all scalars that are on no tape. */
static ALWAYS_INLINE bool task_pass_scalars(struct kernel_call *call, const struct frame *frame,
                                            const struct plan_task *planned)
{
    const uint32_t *operands = frame->unit->operands + planned->operands;
    const struct value *slots = frame->values;
    for (size_t i = 0, count = planned->input_count; i < count; i++) {
        const uint32_t operand = operands[i];
        const struct value *input = likely(operand <= OPERAND_INDEX_MAX)
                                        ? &slots[operand]
                                        : &frame->unit->constants.items[operand_index(operand)];
        if (unlikely(!kernel_pass_scalar(&call->in[i], input)))
            return false;
    }
    return true;
}

/* Calls the kernel of an ACTION_BARE or ACTION_KERNEL task, straight from the frame's slots, if its
 * inputs are scalars that are on no tape. After KERNEL_GAVE_SCALARS in a calm frame, all that is
 * left is to set the task's state. After anything else, call task_finish_kernel(). */
static ALWAYS_INLINE enum kernel_outcome task_call_kernel(struct kernel_call *call,
                                                          const struct frame *frame, uint32_t task,
                                                          const struct plan_task *planned)
{
    const struct kernel *kernel = planned->kernel;
    const uint32_t count = planned->input_count;
    call->base.task = task;
    if (likely(planned->usual)) {
        if (!task_pass_scalars(call, frame, planned))
            return KERNEL_NEEDS_LAUNCH;
        struct value *output = frame->values + planned->slot;
        kernel_ready_output(call, output, NULL, 0);
        return kernel_run(call, kernel, call->in, count, output, NULL);
    }
    if (planned->action == ACTION_BARE)
        return task_call_bare(call, task, planned);
    if (kernel->shortcut && (count == 1 || count == 2) &&
        likely(task_take_shortcut(frame, planned)))
        return KERNEL_GAVE_SCALARS;
    if (count > KERNEL_CALL_INPUTS || !task_pass_scalars(call, frame, planned))
        return KERNEL_NEEDS_LAUNCH;
    return kernel_run_on_scalars(call, kernel, count, frame->values + planned->slot);
}

/* Launches the kernel if it has not run, and ends the task unless that has to wait for memory. */
enum task_step task_finish_kernel(struct executor *executor, struct frame *frame, uint32_t task,
                                  enum kernel_outcome outcome);

/* Runs an ACTION_BARE or ACTION_KERNEL task that nothing stands in the way of. */
static ALWAYS_INLINE enum task_step task_run(struct executor *executor, struct frame *frame,
                                             uint32_t task, const struct plan_task *planned)
{
    frame_set_state(frame, task, TASK_RUNNING);
    const enum kernel_outcome outcome = task_call_kernel(&executor->call, frame, task, planned);
    if (unlikely(outcome != KERNEL_GAVE_SCALARS ||
                 frame_marks(frame) & (MARK_FOLLOWED | MARK_BOXES)))
        return task_finish_kernel(executor, frame, task, outcome);
    frame_set_state(frame, task, TASK_SUCCEEDED);
    return STEP_ENDED;
}

/* Whether the task is a kernel that, in a calm frame, can simply be run. */
static inline bool task_is_plain(const struct plan_task *planned)
{
    return planned->usual || (!planned->conditional && planned->action <= ACTION_KERNEL);
}

/* The same, with a span that begins at *ticks; they become its end. */
enum task_step task_run_traced(struct executor *executor, struct frame *frame, uint32_t task,
                               uint64_t *ticks);

/* Starts a task whose parents have all ended, after task_prepare(). */
static ALWAYS_INLINE enum task_step task_start(struct executor *executor, struct frame *frame,
                                               uint32_t task, struct frame **child)
{
    const struct plan_task *planned = plan_task(frame->unit, task);
    if (unlikely(!frame_is_calm(frame) || !task_is_plain(planned)))
        return task_start_carefully(executor, frame, task, child);
    return task_run(executor, frame, task, planned);
}

/* ---- For activities and calls. Each state that these give is TASK_RUNNING if the task is to go
 * on, TASK_FAILED with executor->error set, or the one in which it ends. ---- */

const struct value *site_operand(const struct site *site, uint32_t position);
/* Where its outputs go. */
struct value *site_outputs(const struct site *site);
/* How far the run may be stopped with the task going on. */
enum stop site_tolerance(const struct site *site);
/* Whether it is to be cancelled: by the run's stop, or because an earlier run's caught it here. */
bool site_is_caught(const struct site *site);

/* Tests `if` and `unless`; without an activity, only those that need no look-up or variable. */
uint8_t site_test_conditions(struct executor *executor, const struct site *site);

/* What takes the place of a kernel or an effect: a dry run, or a failure on record. */
uint8_t site_stand_in(struct executor *executor, const struct site *site);

/* Calls its kernel on any inputs. Without `wait.wake`, it blocks while memory is short. */
enum memory_answer site_call_kernel(struct kernel_call *call, const struct site *site,
                                    const struct value *inputs, struct memory_wait wait);

/* Under a `grad`: puts the task on the tape if it is a kernel that has succeeded. */
void site_record_kernel(const struct site *site, const struct value *inputs);

void site_pick_first(const struct site *site);

#endif
