#include "kernels.h"

#include <taskloom_kernel.h>

TLK_VECTORISED static void source(uint32_t *out, uint32_t seed)
{
    for (uint32_t i = 0; i < BUFFER_WORDS; i++)
        out[i] = seed + i;
}

TLK_VECTORISED static void mix(uint32_t *out, const uint32_t *in, uint32_t rounds)
{
    enum {
        BLOCK = 2000
    };
    for (uint32_t first = 0; first < BUFFER_WORDS; first += BLOCK) {
        for (uint32_t round = 0; round < rounds; round++) {
            const uint32_t *from = (round ? out : in) + first;
#pragma GCC ivdep
            for (uint32_t i = 0; i < BLOCK; i++)
                (out + first)[i] = (from[i] ^ from[i] >> 15) * 0x2c1b3c6dU;
        }
    }
}

TLK_VECTORISED static uint32_t sink(const uint32_t *const in[BRANCHES])
{
    uint32_t total = 0;
    for (uint32_t i = 0; i < BUFFER_WORDS; i++)
        total += in[0][i] + in[1][i] + in[2][i] + in[3][i];
    return total;
}

__attribute__((visibility("default")))
const struct pipeline_functions pipeline_functions = {source, mix, sink};

static int buffer_infer(struct tlk_call *call)
{
    return tlk_output(call, 0, TLK_I32, 1, (const uint64_t[]){BUFFER_WORDS});
}

static int source_run(struct tlk_call *call)
{
    source(call->out[0].data, (uint32_t)tlk_number(&call->in[0], 0));
    return TLK_OK;
}

static int mix_run(struct tlk_call *call)
{
    mix(call->out[0].data, call->in[0].data, (uint32_t)tlk_number(&call->in[1], 0));
    return TLK_OK;
}

static int sink_run(struct tlk_call *call)
{
    const struct tlk_value *in = call->in;
    return tlk_return_i64(
        call, 0, sink((const uint32_t *[]){in[0].data, in[1].data, in[2].data, in[3].data}));
}

#define INPUTS(count) .min_inputs = (count), .max_inputs = (count), .outputs = 1

TLK_PLUGIN({.name = "source", .run = source_run, INPUTS(1), .infer = buffer_infer},
           {.name = "mix", .run = mix_run, INPUTS(2), .flags = TLK_IN_PLACE, .infer = buffer_infer},
           {.name = "sink", .run = sink_run, INPUTS(BRANCHES)})
