#include "value/blocks.h"

#include <assert.h>
#include <stdint.h>
#include <sys/mman.h>

#include "base/hash.h"
#include "base/mem.h"
#include "base/units.h"

/* Address space only: pages cost nothing until they are touched. */
#define MAPPING_SIZE (256 * MIB)

static bool precedes(const struct block *a, const struct block *b)
{
    return a->size != b->size ? a->size < b->size : (uintptr_t)a->start < (uintptr_t)b->start;
}

static uint64_t rank_of(const struct block *block)
{
    uint64_t state = (uintptr_t)block->start;
    return random_next(&state);
}

static void insert(struct blocks *blocks, struct block *block)
{
    struct block **at = &blocks->root;
    while (*at && rank_of(*at) > rank_of(block))
        at = &(*at)->children[precedes(*at, block)];

    /* What hung here is split into the new node's two subtrees. */
    struct block **sides[2] = {&block->children[0], &block->children[1]};
    for (struct block *node = *at; node;) {
        const bool above = precedes(block, node);
        *sides[above] = node;
        sides[above] = &node->children[!above];
        node = node->children[!above];
    }
    *sides[0] = *sides[1] = NULL;
    *at = block;

    block->free = true;
    blocks->idle_bytes += block->touched;
    if (block->touched)
        list_push_back(&blocks->idle, &block->idle_link);
}

static void extract(struct blocks *blocks, struct block *block)
{
    struct block **at = &blocks->root;
    while (*at && *at != block)
        at = &(*at)->children[precedes(*at, block)];

    struct block *sides[2] = {block->children[0], block->children[1]};
    while (sides[0] && sides[1]) {
        const bool side = rank_of(sides[1]) > rank_of(sides[0]);
        *at = sides[side];
        at = &sides[side]->children[!side];
        sides[side] = *at;
    }
    *at = sides[0] ? sides[0] : sides[1];

    block->free = false;
    blocks->idle_bytes -= block->touched;
    list_remove(&block->idle_link);
}

static struct block *best_fit(const struct blocks *blocks, size_t size)
{
    struct block *best = NULL;
    for (struct block *node = blocks->root; node; node = node->children[node->size < size]) {
        if (node->size >= size)
            best = node;
    }
    return best;
}

static char *map_pages(void *address, size_t size)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    char *start = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    (void)madvise(start, size, MADV_HUGEPAGE); /* only a hint */
    return start;
}

static void unmap(struct block *block)
{
    (void)munmap(block->start, block->size);
    free(block);
}

struct block *blocks_take(struct blocks *blocks, size_t size)
{
    struct block *block = best_fit(blocks, size);
    if (block) {
        extract(blocks, block);
    } else {
        const size_t whole = MAX(size, MAPPING_SIZE);
        char *start = map_pages(NULL, whole);
        if (!start)
            return NULL;
        block = mem_new(struct block);
        *block = (struct block){.start = start, .size = whole};
    }
    if (block->size > size) {
        struct block *rest = mem_new(struct block);
        *rest = (struct block){.start = block->start + size,
                               .size = block->size - size,
                               .touched = block->touched - MIN(block->touched, size),
                               .lower = block,
                               .upper = block->upper};
        if (rest->upper)
            rest->upper->lower = rest;
        block->upper = rest;
        block->size = size;
        insert(blocks, rest);
    }
    return block;
}

static void absorb_upper(struct block *block)
{
    struct block *upper = block->upper;
    block->size += upper->size;
    block->touched += upper->touched;
    block->upper = upper->upper;
    if (block->upper)
        block->upper->lower = block;
    free(upper);
}

void blocks_give(struct blocks *blocks, struct block *block, bool touched)
{
    block->touched = touched ? block->size : 0;
    if (block->upper && block->upper->free) {
        extract(blocks, block->upper);
        absorb_upper(block);
    }
    if (block->lower && block->lower->free) {
        block = block->lower;
        extract(blocks, block);
        absorb_upper(block);
    }
    if (!block->lower && !block->upper && !block->touched)
        unmap(block);
    else
        insert(blocks, block);
}

struct block *blocks_take_idle(struct blocks *blocks)
{
    struct block *block = list_first(&blocks->idle, struct block, idle_link);
    if (block)
        extract(blocks, block);
    return block;
}

void block_discard(const struct block *block)
{
    mem_must(map_pages(block->start, block->size));
}

void blocks_fini(struct blocks *blocks)
{
    while (blocks->root) {
        struct block *block = blocks->root;
        assert(!block->lower && !block->upper);
        extract(blocks, block);
        unmap(block);
    }
}
