/* What the files that call into kernels share. */
#ifndef TASKLOOM_KERNELS_INVOKE_H
#define TASKLOOM_KERNELS_INVOKE_H

#include "base/macros.h"
#include "base/mem.h"
#include "kernels/launch.h"
#include "value/box.h"

/* Room for a call's inputs: its own array, unless there are many. */
static inline struct tlk_value *kernel_arguments_acquire(struct kernel_call *call, uint32_t count)
{
    return count <= KERNEL_CALL_INPUTS ? call->in : mem_array(struct tlk_value, count);
}

static inline void kernel_arguments_release(struct kernel_call *call, struct tlk_value *arguments)
{
    if (arguments != call->in)
        free(arguments);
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

/* Makes output `index` of the kernel in call->base, or with the index after its last one its
 * scratch. The shape is complete. */
bool kernel_allocate(struct kernel_call *call, uint32_t index, const struct value_view *shape,
                     struct value *value, struct error *error);

/* ERROR_CANCELLED or ERROR_TIMEOUT if the call should stop, else ERROR_NONE. */
enum error_code kernel_stop_reason(const struct kernel_call *call);
void kernel_name_task(const struct kernel_call *call, char *name, size_t size);

#endif
