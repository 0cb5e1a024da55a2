/* The tensor plugin. It uses nothing of Taskloom but the public header. */
#ifndef TASKLOOM_KERNELS_TENSOR_TENSOR_H
#define TASKLOOM_KERNELS_TENSOR_TENSOR_H

#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

#include <taskloom_kernel.h>

/* Less than this is not worth waking another core for. */
#define GRAIN_BYTES ((uint64_t)1 << 19)

static inline uint64_t tensor_grain(const struct tlk_value *tensor)
{
    return GRAIN_BYTES / MAX(tlk_type_size(tensor->type), 1);
}

/* The address of element `index`. */
static inline void *tensor_at(const struct tlk_value *tensor, uint64_t index)
{
    return (char *)tensor->data + index * tlk_type_size(tensor->type);
}

static inline int tensor_require(struct tlk_call *call, uint32_t input)
{
    const struct tlk_value *in = &call->in[input];
    return tlk_is_tensor(in)
               ? TLK_OK
               : tlk_fail(call, "input %u must be numbers, not %s", input, tlk_type_name(in->type));
}

int sum_infer(struct tlk_call *call);
int sum_resize(struct tlk_call *call);
int sum_run(struct tlk_call *call);
int sum_gradient(struct tlk_call *call);

int matmul_infer(struct tlk_call *call);
int matmul_resize(struct tlk_call *call);
int matmul_run(struct tlk_call *call);
int matmul_gradient(struct tlk_call *call);

#endif
