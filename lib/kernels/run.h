/*
 * Running a kernel's `run`. Every task comes through kernel_run(), and all of it is inline, since
 * for a small kernel this is most of the task.
 *
 * A task whose inputs are scalars goes there directly, through kernel_run_on_scalars(). Any other
 * first needs some of what launch.h does: a claim on memory, a variant, outputs made ahead,
 * scratch.
 */
#ifndef TASKLOOM_KERNELS_RUN_H
#define TASKLOOM_KERNELS_RUN_H

#include "kernels/call.h"
#include "kernels/running.h"
#include "kernels/variants.h"

enum kernel_outcome {
    KERNEL_GAVE_SCALARS, /* it succeeded, and no output holds a reference */
    KERNEL_GAVE_BOXES,   /* it succeeded, and the caller must look at the outputs */
    KERNEL_FAILED,       /* see call->error; the outputs hold nothing */
    KERNEL_NEEDS_LAUNCH, /* it has not run: use kernel_launch() */
};

/* Completes the error, readies the call for another task, and returns false. */
bool kernel_call_failed(struct kernel_call *call);
/* The end of a kernel_run() that has failed or has touched memory. */
enum kernel_outcome kernel_run_tidy(struct kernel_call *call, bool succeeded);

/* Calls one of a kernel's functions, once call->base has its arguments. */
static ALWAYS_INLINE bool kernel_invoke(struct kernel_call *call, const struct kernel *kernel,
                                        int (*function)(struct tlk_call *))
{
    call->base.kernel = &kernel->definition;
    int result = TLK_OK;
    if (kernel->plugin) {
        const struct kernel_call *outer = running_enter(call);
        result = function(&call->base);
        running_leave(outer);
    } else {
        result = function(&call->base);
    }
    /* A kernel that ignored a service's refusal has failed all the same. */
    return likely(result == TLK_OK &&
                  !atomic_load_explicit(&call->described, memory_order_relaxed)) ||
           kernel_call_failed(call);
}

/* Describes a scalar, or "no value", to a kernel. It must stay where it is. False for a value that
 * is boxed or on a gradient tape. */
static ALWAYS_INLINE bool kernel_pass_scalar(struct tlk_value *argument, const struct value *value)
{
    typedef uint64_t two_words __attribute__((vector_size(16)));
    _Static_assert(offsetof(struct tlk_value, data) == sizeof(two_words), "type, rank and dims");
    const uint64_t tag = value_tag(value);
    if (unlikely(tag > VALUE_OPAQUE))
        return false;
    /* One store: the type, a rank of 0, and no dimensions. */
    const two_words head = {tag, 0};
    memcpy(argument, &head, sizeof head);
    argument->data = unconst(&value->as);
    argument->size = tlk_type_size((enum tlk_type)tag);
    return true;
}

/* Runs the kernel on `in`, once call->out describes `outputs`. `declared` is what its infer gave,
 * or NULL if it has none. */
static ALWAYS_INLINE enum kernel_outcome
kernel_run(struct kernel_call *call, const struct kernel *kernel, const struct tlk_value *in,
           uint32_t count, struct value *outputs, const struct shape *declared)
{
    call->base.in = in;
    call->base.in_count = count;
    call->base.out = call->out;
    call->outputs = outputs;
    call->declared = declared;
    const bool succeeded = kernel_invoke(call, kernel, kernel->definition.run);
    return likely(succeeded && !call->has_boxes) ? KERNEL_GAVE_SCALARS
                                                 : kernel_run_tidy(call, succeeded);
}

/* The same for a `bare` kernel with no inputs, which leaves nothing to pass or to tidy. */
static ALWAYS_INLINE bool kernel_run_bare(struct kernel_call *call, const struct kernel *kernel)
{
    call->base.in_count = 0;
    return kernel_invoke(call, kernel, kernel->definition.run);
}

static ALWAYS_INLINE void kernel_ready_output(struct kernel_call *call, struct value *outputs,
                                              const struct shape *declared, uint32_t index)
{
    value_init_scalar(&outputs[index], declared ? declared[index].type : VALUE_NONE);
    if (declared)
        (void)kernel_pass_scalar(&call->out[index], &outputs[index]);
    else
        call->out[index] = (struct tlk_value){0};
}

static ALWAYS_INLINE enum kernel_outcome kernel_run_declared(struct kernel_call *call,
                                                             const struct kernel *kernel,
                                                             uint32_t count, struct value *outputs,
                                                             const struct shape *declared)
{
    /* The first is apart so that the compiler makes no call to memset() for it. */
    if (likely(kernel->definition.outputs > 0))
        kernel_ready_output(call, outputs, declared, 0);
    for (uint32_t i = 1; unlikely(i < kernel->definition.outputs); i++)
        kernel_ready_output(call, outputs, declared, i);
    return kernel_run(call, kernel, call->in, count, outputs, declared);
}

/* What the kernel's infer declares for the scalars in call->in, if it is known to be scalars. */
static inline const struct shape *kernel_scalar_outputs(const struct kernel_call *call,
                                                        const struct kernel *kernel, uint32_t count)
{
    struct type_list types = {0};
    for (uint32_t i = 0; i < count; i++)
        type_list_add(&types, call->in[i].type);
    return variant_find_scalars(call->env, kernel, type_list_key(types, count));
}

/* Runs a kernel for which call->in has `count` inputs from kernel_pass_scalar(). */
static ALWAYS_INLINE enum kernel_outcome kernel_run_on_scalars(struct kernel_call *call,
                                                               const struct kernel *kernel,
                                                               uint32_t count,
                                                               struct value *outputs)
{
    if (likely(!kernel->staged))
        return kernel_run_declared(call, kernel, count, outputs, NULL);
    const struct shape *declared = kernel_scalar_outputs(call, kernel, count);
    return declared ? kernel_run_declared(call, kernel, count, outputs, declared)
                    : KERNEL_NEEDS_LAUNCH;
}

#endif
