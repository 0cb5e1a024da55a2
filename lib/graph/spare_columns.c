#include "graph/spare_columns.h"

#include "base/pages.h"

#include <malloc.h>
#include <stdatomic.h>
#include <string.h>

/* A column moves as it grows past this. Lower: small graphs use the spares up. Higher: more to
 * copy. */
#define MOVING_SIZE (2 * PAGES_HUGE)

static atomic_bool enabled;
static _Atomic(void *) spares[GRAPH_COLUMN_COUNT];

void spare_columns_enable(void)
{
    atomic_store(&enabled, true);
}

bool spare_columns_exist(void)
{
    for (size_t column = 0; column < GRAPH_COLUMN_COUNT; column++)
        if (atomic_load(&spares[column]))
            return true;
    return false;
}

void spare_columns_drop(void)
{
    for (size_t column = 0; column < GRAPH_COLUMN_COUNT; column++)
        free(atomic_exchange(&spares[column], NULL));
}

void spare_columns_give(size_t column, void *items)
{
    if (items && atomic_load(&enabled) && malloc_usable_size(items) >= PAGES_ALWAYS_FRESH)
        items = atomic_exchange(&spares[column], items);
    free(items);
}

void spare_columns_take(size_t column, struct graph_column *content, size_t extra)
{
    const size_t item_size = graph_column_item_size(column);
    const size_t size = content->count * item_size;
    if (size > MOVING_SIZE || size + extra * item_size <= MOVING_SIZE)
        return;
    void *spare = atomic_exchange(&spares[column], NULL);
    if (!spare)
        return;
    if (size)
        memcpy(spare, content->items, size);
    free(content->items);
    content->items = spare;
    content->capacity = malloc_usable_size(spare) / item_size;
}

static void fit(size_t column, struct graph_column *content)
{
    const size_t item_size = graph_column_item_size(column);
    if (content->count * item_size <= MOVING_SIZE || content->capacity / 2 <= content->count)
        return;
    void *items = reallocarray(content->items, content->count, item_size);
    if (items)
        *content = (struct graph_column){items, content->count, content->count};
}

void spare_columns_fit(struct program *program)
{
    if (!atomic_load(&enabled))
        return;
    vec_each (&program->graphs, graph)
        for (size_t column = 0; column < GRAPH_COLUMN_COUNT; column++)
            fit(column, &(*graph)->columns[column]);
}
