/* Memory for the large graphs that arrive. First touches of pages would be a third of their cost,
 * so they get huge pages, and the columns of one that is done with wait a moment for the next.
 * Loop thread only. */
#ifndef TASKLOOM_API_DEPOT_H
#define TASKLOOM_API_DEPOT_H

#include "graph/program.h"

#include <uv.h>

struct depot {
    struct program spare;
    uv_timer_t timer;
};

void depot_init(struct depot *depot, uv_loop_t *loop);
/* The loop must run once more. What is given afterwards is freed. */
void depot_close(struct depot *depot);

/* Takes the memory of a program that has been cleared, and leaves it zeroed. */
void depot_give(struct depot *depot, struct program *cleared);

/* Call before appending a chunk of `size` bytes to a program that has `received` so far. */
void depot_prepare(struct depot *depot, struct program *program, uint64_t received, size_t size);

/* Once it is whole: gives back what it holds beyond its needs, as its plan may be kept for long. */
void depot_trim(struct program *program);

#endif
