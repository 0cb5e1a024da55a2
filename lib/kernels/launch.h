/* Running a kernel that needs more than scalars: memory to be claimed or waited for, a variant,
 * outputs made ahead of its run, or scratch. */
#ifndef TASKLOOM_KERNELS_LAUNCH_H
#define TASKLOOM_KERNELS_LAUNCH_H

#include "kernels/run.h"
#include "value/memory.h"

struct variant;

/* Gives the room that was planned for a call's outputs, and for its scratch as one more. */
struct kernel_placer {
    /* Whether there is room for this many bytes. */
    bool (*holds)(const struct kernel_call *call, uint32_t index, size_t size);
    /* False if there is not; it is told of every output that needs memory. */
    bool (*place)(const struct kernel_call *call, uint32_t index, const struct value_view *shape,
                  struct value *value);
};

/* Only the first four members are required. */
struct kernel_launch {
    const struct kernel *kernel;
    const struct value *inputs;
    uint32_t count;
    struct value *outputs;

    const struct variant *variant; /* prepared, and right for these inputs */
    uint32_t constants;            /* bit i: input i is a constant of the graph */
    bool last_reader;              /* nothing reads input 0 afterwards, so it may be overwritten */
    struct memory_wait wait; /* its `wake`, `context` and `item`. With no `wake`, waiting blocks */
};

/* Runs a kernel if the inputs are scalars that need no launch. */
static inline enum kernel_outcome kernel_try_scalars(struct kernel_call *call,
                                                     const struct kernel *kernel,
                                                     const struct value *inputs, uint32_t count,
                                                     struct value *outputs)
{
    if (kernel->shortcut && kernel->shortcut(inputs, outputs))
        return KERNEL_GAVE_BOXES;
    if (count > KERNEL_CALL_INPUTS)
        return KERNEL_NEEDS_LAUNCH;
    for (uint32_t i = 0; i < count; i++)
        if (!kernel_pass_scalar(&call->in[i], &inputs[i]))
            return KERNEL_NEEDS_LAUNCH;
    return kernel_run_on_scalars(call, kernel, count, outputs);
}

/* A reference to the prepared variant for a staged kernel's inputs, or NULL. */
struct variant *kernel_specialise(struct kernel_call *call, const struct kernel_launch *launch,
                                  bool *fresh);

/* MEMORY_GRANTED means that the kernel ran and succeeded; after MEMORY_REFUSED, see call->error. */
enum memory_answer kernel_launch(struct kernel_call *call, const struct kernel_launch *launch);

#endif
