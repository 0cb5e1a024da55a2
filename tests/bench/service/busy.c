/* A kernel that computes for as many nanoseconds as its input says, or until it is cancelled. The
 * service suite builds it twice, each under its own KERNEL_NAME: to install, and for a graph to
 * bring. */
#include "taskloom_kernel.h"

#include <time.h>

static int64_t now(void)
{
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int busy(struct tlk_call *call)
{
    if (call->in[0].type != TLK_I64)
        return tlk_fail(call, "wants an integer");
    const int64_t end = now() + *(const int64_t *)call->in[0].data;
    while (now() < end)
        if (tlk_cancelled(call))
            return TLK_FAILED;
    return TLK_OK;
}

TLK_PLUGIN({.name = KERNEL_NAME, .run = busy, .min_inputs = 1, .max_inputs = 1})
