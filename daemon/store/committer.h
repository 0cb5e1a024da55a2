/* Turns batches of operations into transactions, and decides what becomes of each write when the
 * disk is full or failing. Private to the store's thread.
 *
 * After a failure it refuses new work, and holds insistent writes in their order. It takes new work
 * again once those are written and the ballast is back. */
#ifndef TASKLOOM_STORE_COMMITTER_H
#define TASKLOOM_STORE_COMMITTER_H

#include "store/operation.h"

struct committer {
    struct disk disk;
    struct list held;
    bool failing;
    struct error problem; /* while it is failing */
    uint64_t next_try;    /* by clock_now() */
};

/* Call disk_close() on its disk afterwards, also on failure. */
bool committer_open(struct committer *committer, const char *state_dir, struct error *error);

/* Empties `batch`, and moves the operations that are over to `finished`, writes before reads. An
 * empty batch gives a failing committer the chance to recover. */
void committer_process(struct committer *committer, struct list *batch, struct list *finished);

/* Tries the held writes for the last time, and fails them if need be. */
void committer_give_up(struct committer *committer, struct list *finished);

#endif
