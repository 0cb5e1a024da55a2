/*
 * Whole pages, handed out best-fit from large mappings and coalesced when they come back. The
 * bookkeeping lives outside the pages, so that idle ones can go back to the system. A zeroed
 * `struct blocks` is empty. One thread at a time.
 */
#ifndef TASKLOOM_VALUE_BLOCKS_H
#define TASKLOOM_VALUE_BLOCKS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/list.h"

struct block {
    char *start;
    size_t size;
    size_t touched;              /* while free: about how much of it is resident */
    struct block *lower, *upper; /* its neighbours in the same mapping */
    struct block *children[2];   /* while free: a treap, ordered by size and then address */
    struct list idle_link;
    bool free;
};

struct blocks {
    struct block *root;
    struct list idle; /* free blocks with resident pages */
    size_t idle_bytes;
};

/* Every block must have been given back. */
void blocks_fini(struct blocks *blocks);

/* `size` is a multiple of the page size. NULL without memory. */
struct block *blocks_take(struct blocks *blocks, size_t size);

/* `touched` is false if block_discard() has just emptied it. */
void blocks_give(struct blocks *blocks, struct block *block, bool touched);

/* Takes out a free block that has resident pages, for block_discard(); or NULL. */
struct block *blocks_take_idle(struct blocks *blocks);

/*
 * Replaces a taken block's pages, or the file mapped over them, with fresh ones. It is slow and
 * touches nothing shared, so call it without the lock.
 */
void block_discard(const struct block *block);

#endif
