/* The plugin that the service suite installs in its daemon. */
#include "taskloom_kernel.h"

#include <stdatomic.h>
#include <string.h>

enum {
    MAX_TASKS = 1 << 20
};

static atomic_int ticks;
static int32_t stamps[MAX_TASKS];

static int nothing(struct tlk_call *call)
{
    (void)call;
    return TLK_OK;
}

static int plus(struct tlk_call *call)
{
    if (call->in[0].type != TLK_I64 || call->in[1].type != TLK_I64)
        return tlk_fail(call, "wants two integers");
    return tlk_return_i64(call, 0,
                          *(const int64_t *)call->in[0].data + *(const int64_t *)call->in[1].data);
}

/* Notes when its task ran. */
static int stamp(struct tlk_call *call)
{
    if (call->task >= MAX_TASKS || stamps[call->task])
        return tlk_fail(call, "ran twice");
    stamps[call->task] = ++ticks;
    return TLK_OK;
}

/* Hands over the stamps, and clears them. */
static int collect(struct tlk_call *call)
{
    const uint64_t count = MAX_TASKS;
    if (tlk_output(call, 0, TLK_I32, 1, &count) != TLK_OK)
        return TLK_FAILED;
    memcpy(call->out[0].data, stamps, sizeof stamps);
    memset(stamps, 0, sizeof stamps);
    return TLK_OK;
}

TLK_PLUGIN({.name = "nothing", .run = nothing},
           {.name = "plus", .run = plus, .min_inputs = 2, .max_inputs = 2, .outputs = 1},
           {.name = "stamp", .run = stamp}, {.name = "collect", .run = collect, .outputs = 1})
