/* An intrusive binary heap, whose items can also leave or change rank in O(log n). Zero it and set
 * `before`. Nodes start zeroed. One thread at a time.
 */
#ifndef TASKLOOM_BASE_HEAP_H
#define TASKLOOM_BASE_HEAP_H

#include "base/vec.h"

struct heap_node {
    size_t position; /* from 1; 0 while it is in no heap */
};

struct heap {
    bool (*before)(const struct heap_node *a, const struct heap_node *b);
    VEC(struct heap_node *) nodes;
};

void heap_fini(struct heap *heap);
/* False without memory. */
bool heap_push(struct heap *heap, struct heap_node *node);
/* Does nothing to a node that is in no heap. */
void heap_remove(struct heap *heap, struct heap_node *node);
/* Call after changing what `before` reads of this node. */
void heap_update(struct heap *heap, struct heap_node *node);
/* NULL when empty. */
struct heap_node *heap_pop(struct heap *heap);

static inline struct heap_node *heap_top(const struct heap *heap)
{
    return heap->nodes.count ? heap->nodes.items[0] : NULL;
}

static inline bool heap_holds(const struct heap_node *node)
{
    return node->position != 0;
}

#endif
