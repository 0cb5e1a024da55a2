/* The plugin of the suite `own`, written as a user would write one. */
#include "functions.h"
#include "taskloom_kernel.h"

static uint64_t mix_inputs(const struct tlk_call *call, uint32_t count)
{
    uint64_t state = call->task;
    for (uint32_t i = 0; i < count; i++)
        state = own_mix(state, *(const uint64_t *)call->in[i].data);
    return state;
}

static int mix(struct tlk_call *call)
{
    return tlk_return_i64(call, 0, (int64_t)mix_inputs(call, call->in_count));
}

/* The last input says for how many steps to go on. */
static int mix_slowly(struct tlk_call *call)
{
    const uint32_t last = call->in_count - 1;
    const uint64_t steps = *(const uint64_t *)call->in[last].data;
    return tlk_return_i64(call, 0, (int64_t)own_churn(mix_inputs(call, last), steps));
}

static int infer_scalar(struct tlk_call *call)
{
    for (uint32_t i = 0; i < call->in_count; i++)
        if (call->in[i].type != TLK_I64 || call->in[i].rank != 0)
            return tlk_fail(call, "wants integers");
    return tlk_output(call, 0, TLK_I64, 0, NULL);
}

static int mix_inferred(struct tlk_call *call)
{
    *(uint64_t *)call->out[0].data = mix_inputs(call, call->in_count);
    return TLK_OK;
}

static int mix_tensors(struct tlk_call *call)
{
    const uint64_t length = OWN_TENSOR_LENGTH;
    if (tlk_output(call, 0, TLK_I64, 1, &length) != TLK_OK)
        return TLK_FAILED;
    own_tensor_start(call->out[0].data, call->task);
    for (uint32_t i = 0; i < call->in_count; i++)
        own_tensor_mix(call->out[0].data, call->in[i].data);
    return TLK_OK;
}

#define MANY_TO_ONE .max_inputs = TLK_ANY, .outputs = 1

TLK_PLUGIN({.name = "mix", .run = mix, MANY_TO_ONE},
           {.name = "mix_slowly", .run = mix_slowly, .min_inputs = 1, MANY_TO_ONE},
           {.name = "mix_inferred", .run = mix_inferred, .infer = infer_scalar, MANY_TO_ONE},
           {.name = "mix_tensors", .run = mix_tensors, MANY_TO_ONE})
