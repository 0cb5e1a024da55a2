#include "base/heap.h"

static struct heap_node *node_at(const struct heap *heap, size_t position)
{
    return heap->nodes.items[position - 1];
}

static void place(struct heap *heap, struct heap_node *node, size_t position)
{
    heap->nodes.items[position - 1] = node;
    node->position = position;
}

void heap_fini(struct heap *heap)
{
    vec_fini(&heap->nodes);
}

void heap_update(struct heap *heap, struct heap_node *node)
{
    size_t at = node->position;
    for (; at > 1 && heap->before(node, node_at(heap, at / 2)); at /= 2)
        place(heap, node_at(heap, at / 2), at);
    for (size_t child = 2 * at; child <= heap->nodes.count; at = child, child *= 2) {
        if (child < heap->nodes.count &&
            heap->before(node_at(heap, child + 1), node_at(heap, child)))
            child++;
        if (!heap->before(node_at(heap, child), node))
            break;
        place(heap, node_at(heap, child), at);
    }
    place(heap, node, at);
}

bool heap_push(struct heap *heap, struct heap_node *node)
{
    if (!vec_push(&heap->nodes, node))
        return false;
    node->position = heap->nodes.count;
    heap_update(heap, node);
    return true;
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (!heap_holds(node))
        return;
    struct heap_node *last = vec_pop(&heap->nodes);
    if (last != node) {
        last->position = node->position;
        heap_update(heap, last);
    }
    node->position = 0;
}

struct heap_node *heap_pop(struct heap *heap)
{
    struct heap_node *top = heap_top(heap);
    if (top)
        heap_remove(heap, top);
    return top;
}
