/* A parallel loop over integers, for kernels. Loops may nest.
 *
 * The range is split up front in proportion to each worker's capacity. The caller takes part, idle
 * workers join, and whoever runs out steals from the far end of another's share. */
#ifndef TASKLOOM_POOL_PARALLEL_H
#define TASKLOOM_POOL_PARALLEL_H

#include <stdint.h>

struct pool_worker;

/* Handles the indices from `begin` up to, but without, `end`. `worker` is the one that runs this
 * piece: pass it to a nested loop. Returns 0, or an error code. */
typedef int pool_loop_body(void *context, struct pool_worker *worker, uint64_t begin, uint64_t end);

/* Runs `body` over each index below `count` exactly once, in pieces that start at multiples of
 * `grain` (0 means 1). An error abandons the pieces not yet begun, and the first error is returned.
 * All pieces have ended on return. `worker` is the calling thread's; off the pool, pass NULL, and
 * the loop runs serially. */
int pool_parallel_for(struct pool_worker *worker, uint64_t count, uint64_t grain,
                      pool_loop_body *body, void *context);

/* Where a share starts when shares of total weight `before` precede it, out of `total`. */
static inline uint64_t pool_share_start(uint32_t count, uint32_t before, uint32_t total)
{
    return (uint64_t)count * before / total;
}

#endif
