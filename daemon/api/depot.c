#include "api/depot.h"

#include "base/units.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    FULL_CHUNK = 64 << 10, /* a first chunk of this size is seldom the last */
    HUGE_BYTES = 4 << 20,
    KEEP_MS = 1000,
};

static void on_timer(uv_timer_t *timer)
{
    program_fini(&((struct depot *)timer->data)->spare);
}

void depot_init(struct depot *depot, uv_loop_t *loop)
{
    (void)uv_timer_init(loop, &depot->timer);
    depot->timer.data = depot;
}

void depot_close(struct depot *depot)
{
    program_fini(&depot->spare);
    uv_close((uv_handle_t *)&depot->timer, NULL);
}

static size_t reserved_bytes(const struct graph *graph)
{
    size_t bytes = 0;
    for (size_t i = 0; i < GRAPH_COLUMN_COUNT; i++)
        bytes += graph->columns[i].capacity * graph_column_item_size(i);
    return bytes;
}

void depot_give(struct depot *depot, struct program *cleared)
{
    if (cleared->graphs.count && reserved_bytes(cleared->graphs.items[0]) >= FULL_CHUNK &&
        uv_timer_start(&depot->timer, on_timer, KEEP_MS, 0) == 0) {
        const struct program older = depot->spare;
        depot->spare = *cleared;
        *cleared = older;
    }
    program_fini(cleared);
}

/* The advice covers a block's whole pages, since realloc() moves a mapping only if it is all alike.
 */
static void advise_huge_pages(const struct graph *graph)
{
    for (size_t i = 0; i < GRAPH_COLUMN_COUNT; i++) {
        char *items = graph->columns[i].items;
        const size_t size = malloc_usable_size(items);
        const size_t offset = (uintptr_t)items % (size_t)getpagesize();
        if (size >= HUGE_BYTES)
            (void)madvise(items - offset, size + offset, MADV_HUGEPAGE);
    }
}

void depot_prepare(struct depot *depot, struct program *program, uint64_t received, size_t size)
{
    if (received == 0 && size >= FULL_CHUNK && !program->graphs.items) {
        *program = depot->spare;
        depot->spare = (struct program){0};
    } else if (received >= HUGE_BYTES / 2 && program->graphs.count) {
        advise_huge_pages(program->graphs.items[0]);
    }
}

void depot_trim(struct program *program)
{
    if (!program->graphs.count)
        return;
    struct graph *graph = program->graphs.items[0];
    /* Validation will fill `parents` with about as many words as these two columns have. */
    if (graph->parents.words.capacity >
            2 * (graph->after.words.count + graph->inputs.words.count) ||
        graph->parents.ends.capacity > 2 * graph->task_ops.count) {
        vec_fini(&graph->parents.ends);
        vec_fini(&graph->parents.words);
    }
    for (size_t i = 0; i < GRAPH_COLUMN_COUNT; i++) {
        struct graph_column *column = &graph->columns[i];
        if (column->capacity <= 2 * column->count + KIB)
            continue;
        void *items = reallocarray(column->items, column->count + 1, graph_column_item_size(i));
        if (items)
            *column = (struct graph_column){items, column->count, column->count + 1};
    }
}
