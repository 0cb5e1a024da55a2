/* What the files that call into kernels share. */
#ifndef TASKLOOM_KERNELS_INVOKE_H
#define TASKLOOM_KERNELS_INVOKE_H

#include "base/macros.h"
#include "base/mem.h"
#include "kernels/launch.h"
#include "value/box.h"

/* Where the services put the outputs of the function that is running. */
struct kernel_outputs {
    uint32_t count;
    struct shape *declaring; /* in infer */

    const struct kernel_launch *launch; /* in run */
    const struct shape *declared;       /* by infer, if there is one */
    struct memory_claim claim;
};

/* An array of arguments, which is on the stack unless there are many. */
struct kernel_arguments {
    struct tlk_value *values;
    struct tlk_value few[8];
};

static inline void kernel_arguments_init(struct kernel_arguments *arguments, uint32_t count)
{
    arguments->values =
        count <= COUNT_OF(arguments->few) ? arguments->few : mem_array(struct tlk_value, count);
}

static inline void kernel_arguments_fini(struct kernel_arguments *arguments)
{
    if (arguments->values != arguments->few)
        free(arguments->values);
}

static inline struct tlk_value kernel_argument(const struct value_view *view)
{
    return (struct tlk_value){(enum tlk_type)view->type, view->rank, view->dims,
                              unconst(view->data), view->size};
}

static inline struct tlk_value kernel_argument_of(const struct value *value)
{
    const enum tlk_type type = (enum tlk_type)value->type;
    if (!value->boxed)
        return (struct tlk_value){type, 0, NULL, unconst(&value->as), tlk_type_size(type)};
    const struct value_box *box = value->as.box;
    return (struct tlk_value){type, box->rank, box->dims, box->data, box->size};
}

static inline struct value_view kernel_argument_view(const struct tlk_value *argument)
{
    return (struct value_view){.type = (enum value_type)argument->type,
                               .rank = argument->rank,
                               .dims = argument->dims,
                               .data = argument->data,
                               .size = argument->size};
}

/* Calls one of a kernel's functions, once call->base has its arguments. */
bool kernel_invoke(struct kernel_call *call, const struct kernel *kernel,
                   int (*function)(struct tlk_call *), struct kernel_outputs *outputs);

/* Makes output `index` of a run, or with index == count its scratch. The shape is complete. */
bool kernel_allocate(struct kernel_call *call, struct kernel_outputs *outputs, uint32_t index,
                     const struct value_view *shape, struct value *value, struct error *error);

/* ERROR_CANCELLED or ERROR_TIMEOUT if the call should stop, else ERROR_NONE. */
enum error_code kernel_stop_reason(const struct kernel_call *call);
void kernel_name_task(const struct kernel_call *call, char *name, size_t size);

/* The call whose code this thread is in, if that is a plugin's. Safe in a signal handler. */
const struct kernel_call *kernel_running(void);

#endif
