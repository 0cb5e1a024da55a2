/* kernel_call() in full, for callers that know shapes ahead, plan memory, or can wait for it. */
#ifndef TASKLOOM_KERNELS_LAUNCH_H
#define TASKLOOM_KERNELS_LAUNCH_H

#include "kernels/call.h"
#include "value/memory.h"

struct variant;

/* Gives the room that was planned for a task's outputs, and its scratch as one more. */
struct kernel_placer {
    /* Whether there is room for this many bytes. */
    bool (*holds)(const struct kernel_placer *placer, uint32_t index, size_t size);
    /* False if there is not; it is told of every output that needs memory. */
    bool (*place)(const struct kernel_placer *placer, uint32_t index,
                  const struct value_view *shape, struct value *value);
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
    const struct kernel_placer *placer;
    struct memory_wait wait; /* its `wake`, `context` and `item`. With no `wake`, waiting blocks */
};

/* A reference to the prepared variant for a staged kernel's inputs, or NULL. */
struct variant *kernel_specialise(struct kernel_call *call, const struct kernel_launch *launch,
                                  bool *fresh);

/* MEMORY_GRANTED means that the kernel ran and succeeded; after MEMORY_REFUSED, see call->error. */
enum memory_answer kernel_launch(struct kernel_call *call, const struct kernel_launch *launch);

#endif
