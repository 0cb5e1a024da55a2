/* The last pass of validation: who waits for whom, an order to run them in, or the cycle. */
#include "graph/internal.h"

enum {
    BLOCK = 2048,
    MEMBERS_SHOWN = 12
};

static void add_parent(struct graph *graph, uint32_t ref)
{
    const uint32_t parent = graph_ref_task(graph, ref);
    if (parent != GRAPH_NONE)
        graph->parents.words.items[graph->parents.words.count++] = parent;
}

/* Fills `parents`, if references add anything to `after`. */
static bool gather_parents(struct graph *graph)
{
    size_t referred = 0;
    vec_each (&graph->inputs.words, ref)
        referred += graph_ref_task(graph, *ref) != GRAPH_NONE;
    vec_each (&graph->attributes, row)
        referred += graph_ref_task(graph, row->ref) != GRAPH_NONE;
    struct graph_lists *parents = &graph->parents;
    parents->ends.count = parents->words.count = 0;
    if (referred == 0)
        return true;
    if (!vec_reserve(&parents->ends, graph->task_ops.count) ||
        !vec_reserve(&parents->words, graph->after.words.count + referred))
        return false;
    size_t row = 0;
    for (uint32_t task = 0; task < graph_task_count(graph); task++) {
        const struct words lists[] = {graph_after(graph, task), graph_inputs(graph, task)};
        for (size_t list = 0; list < COUNT_OF(lists); list++)
            for (uint32_t i = 0; i < lists[list].count; i++)
                add_parent(graph, lists[list].items[i]);
        for (; row < graph->attributes.count && graph->attributes.items[row].task == task; row++)
            add_parent(graph, graph->attributes.items[row].ref);
        parents->ends.items[parents->ends.count++] = (uint32_t)parents->words.count;
    }
    return true;
}

/* Whether every task comes after its parents already. That holds if the largest parent named so
 * far is always less than the task, which needs no loop per task, whose length the processor
 * would keep guessing wrong. */
static bool is_in_order(const struct graph_lists *lists)
{
    const uint32_t *ends = lists->ends.items;
    uint32_t above[BLOCK + 1] = {0}; /* one more than the largest of the words before each */
    uint32_t task = 0;
    bool early = false;
    for (size_t base = 0; base < lists->words.count && !early; base += BLOCK) {
        const size_t size = MIN(BLOCK, lists->words.count - base);
        uint32_t bound = above[0];
        for (size_t i = 0; i < size; i++) {
            const uint32_t next = lists->words.items[base + i] + 1;
            above[i + 1] = bound = MAX(bound, next);
        }
        for (; task < lists->ends.count && ends[task] <= base + size; task++)
            early |= above[ends[task] - base] > task;
        above[0] = bound;
    }
    return !early;
}

/* One step of a depth-first walk towards parents. */
struct visit {
    uint32_t task;
    uint32_t next; /* the positions in the parent lists that are still to follow */
    uint32_t end;
};

enum mark {
    UNSEEN,
    ON_PATH,
    PLACED
};

static bool report_cycle(const struct program *program, uint32_t index, const struct visit *path,
                         size_t depth, uint32_t repeated, struct error *error)
{
    const struct graph *graph = program_graph(program, index);
    size_t first = depth - 1;
    while (path[first].task != repeated)
        first--;
    struct buffer members = {0};
    struct short_text spare;
    for (size_t i = first; i < MIN(depth, first + MEMBERS_SHOWN); i++)
        buffer_printf(&members, "%.60s -> ", graph_task_name(graph, path[i].task, &spare));
    if (depth - first > MEMBERS_SHOWN)
        buffer_printf(&members, "(%zu more) -> ", depth - first - MEMBERS_SHOWN);
    error_format(error, ERROR_INVALID, "a cycle, in which each waits for the next: %s%.60s",
                 buffer_text(&members), graph_task_name(graph, repeated, &spare));
    buffer_fini(&members);
    return program_place_error(program, index, repeated, NULL, error);
}

static struct visit enter(const struct graph_lists *lists, uint8_t *marks, uint32_t task)
{
    marks[task] = ON_PATH;
    if (task >= lists->ends.count)
        return (struct visit){task, 0, 0};
    return (struct visit){task, task ? lists->ends.items[task - 1] : 0, lists->ends.items[task]};
}

static bool walk(struct program *program, uint32_t index, uint8_t *marks, struct visit *path,
                 struct error *error)
{
    struct graph *graph = program->graphs.items[index];
    const struct graph_lists lists = *graph_parent_lists(graph);
    uint32_t *placed = graph->order;
    for (uint32_t root = 0; root < graph_task_count(graph); root++) {
        if (marks[root] != UNSEEN)
            continue;
        struct visit top = enter(&lists, marks, root);
        for (size_t depth = 0;;) {
            if (top.next == top.end) {
                marks[top.task] = PLACED;
                *placed++ = top.task;
                if (depth == 0)
                    break;
                top = path[--depth];
                continue;
            }
            const uint32_t parent = lists.words.items[top.next++];
            if (marks[parent] == PLACED)
                continue;
            path[depth++] = top;
            if (marks[parent] == ON_PATH)
                return report_cycle(program, index, path, depth, parent, error);
            top = enter(&lists, marks, parent);
        }
    }
    return true;
}

bool validate_order(struct program *program, uint32_t index, struct error *error)
{
    struct graph *graph = program->graphs.items[index];
    free(graph->order);
    graph->order = NULL;
    if (!gather_parents(graph))
        return error_no_memory(error);
    if (is_in_order(graph_parent_lists(graph)))
        return true;
    const size_t tasks = graph_task_count(graph);
    uint8_t *marks = calloc(tasks, sizeof *marks);
    struct visit *path = reallocarray(NULL, tasks, sizeof *path);
    graph->order = reallocarray(NULL, tasks, sizeof *graph->order);
    const bool ordered = marks && path && graph->order ? walk(program, index, marks, path, error)
                                                       : error_no_memory(error);
    free(marks);
    free(path);
    return ordered;
}
