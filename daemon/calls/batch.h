/* One batch of operations, worked off in rounds. A round is a graph of the kernels that can still
 * run. One round does it all, unless the batch can't be compiled or started as a whole: then it is
 * taken in pieces, so that an error reaches only its own future and those that depend on it.
 *
 * Nothing here waits. Loop thread only.
 */
#ifndef TASKLOOM_CALLS_BATCH_H
#define TASKLOOM_CALLS_BATCH_H

#include "base/arena.h"
#include "calls/futures.h"
#include "engine/engine.h"
#include "proto/lazy.pb-c.h"

enum {
    BATCH_MAX_OPERATIONS = 16384
};

struct operation {
    struct future future;
    const uint64_t *inputs;
    uint32_t kind, argument, input_count;
    /* In the present round: the reference to it, and which of the graph's outputs it is. */
    uint32_t ref, output;
    bool settled;
    bool unwanted; /* released within this batch, so its value need not outlive its readers */
};

struct batch {
    const Wire__LazyBatch *message;
    struct futures *futures;
    struct operation *operations;
    size_t count;

    /* The present round is of these operations, and has at most `span` kernels. */
    size_t begin, end, span;
    uint32_t kernel_count;
    VEC(struct value) params; /* borrowed */
};

/* Checks a message that nobody vouches for, and takes in its values, some of which may be in `fds`.
 * The message and the arena must outlive the batch, which needs batch_fini() either way. */
bool batch_init(struct batch *batch, const Wire__LazyBatch *message, struct futures *futures,
                const int *fds, size_t fd_count, struct arena *arena, struct error *error);
void batch_fini(struct batch *batch);

/* Builds the next round's graph in an empty program, with `params` for it. False when every
 * operation is settled. Each round is then ended by one of the next two. */
bool batch_next_round(struct batch *batch, struct program *program);
void batch_round_refused(struct batch *batch, const struct error *error);
void batch_round_ended(struct batch *batch, struct run *run);

/* Moves the settled futures that are still wanted to the space. Returns a reference to the first
 * failure among all of them that is no cancellation, or NULL. */
struct future_failure *batch_commit(struct batch *batch);

#endif
