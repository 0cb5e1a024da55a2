/* The third pass of validation: who waits for whom, an order to run them in, or the cycle. */
#include "graph/internal.h"

enum {
    BLOCK = 2048,
    GROUP = 32,    /* tasks whose parents are gathered together */
    LONG_LIST = 6, /* parents a task, on average */
    MEMBERS_SHOWN = 12
};

/* Appends the tasks that some references name, and gives the new end. It has no branch on whether a
 * reference is a task, and so may write one word past that end. */
static inline uint32_t *append_tasks(const struct graph *graph, uint32_t *end, struct words refs)
{
    for (uint32_t i = 0; i < refs.count; i++) {
        const uint32_t ref = refs.items[i];
        const uint32_t task =
            unlikely(ref_tag(ref) == REF_OUTPUT) ? graph_link(graph, ref)->task : ref;
        *end = task;
        end += ref_tag(task) == REF_TASK;
    }
    return end;
}

/* Where a task's list begins, which is also where those before it end. */
static uint32_t list_start(const struct graph_lists *lists, uint32_t task)
{
    const size_t before = MIN(task, lists->ends.count);
    return before ? lists->ends.items[before - 1] : 0;
}

/* Copies the inputs of the tasks from `first` to before `last` as their parents, if they are all
 * tasks and there is no `after` among them. In most graphs that holds for all but the first tasks.
 */
static bool copy_inputs(struct graph *graph, uint32_t first, uint32_t last)
{
    const uint32_t start = list_start(&graph->inputs, first);
    const uint32_t count = list_start(&graph->inputs, last) - start;
    if (!count || last > graph->inputs.ends.count ||
        list_start(&graph->after, first) != list_start(&graph->after, last) ||
        !words_all_below(graph->inputs.words.items + start, count, graph_task_count(graph)))
        return false;
    struct graph_lists *parents = &graph->parents;
    const uint32_t shift = (uint32_t)parents->words.count - start;
    memcpy(parents->words.items + parents->words.count, graph->inputs.words.items + start,
           count * sizeof(uint32_t));
    parents->words.count += count;
    for (uint32_t task = first; task < last; task++)
        parents->ends.items[task] = graph->inputs.ends.items[task] + shift;
    return true;
}

/* Any tasks' parents. `row` is the first attribute that is not an earlier task's; this gives the
 * next.
 */
static size_t collect_parents(struct graph *graph, uint32_t first, uint32_t last, size_t row)
{
    const struct graph_lists after = graph->after;
    const struct graph_lists inputs = graph->inputs;
    struct graph_lists *parents = &graph->parents;
    uint32_t *end = parents->words.items + parents->words.count;
    for (uint32_t task = first; task < last; task++) {
        end = append_tasks(graph, end, graph_list(&after, task));
        end = append_tasks(graph, end, graph_list(&inputs, task));
        for (; row < graph->attributes.count && graph->attributes.items[row].task == task; row++)
            end = append_tasks(graph, end, (struct words){&graph->attributes.items[row].ref, 1});
        parents->ends.items[task] = (uint32_t)(end - parents->words.items);
    }
    parents->words.count = (size_t)(end - parents->words.items);
    return row;
}

static bool merge_parents(struct graph *graph, size_t parents_in_rows)
{
    const uint32_t tasks = graph_task_count(graph);
    if (!vec_reserve(&graph->parents.ends, tasks) ||
        !vec_reserve(&graph->parents.words,
                     graph->after.words.count + graph->inputs.words.count + parents_in_rows + 1))
        return false;
    size_t row = 0;
    for (uint32_t first = 0; first < tasks; first += GROUP) {
        const uint32_t last = MIN(first + GROUP, tasks);
        const bool has_rows =
            row < graph->attributes.count && graph->attributes.items[row].task < last;
        if (has_rows || !copy_inputs(graph, first, last))
            row = collect_parents(graph, first, last, row);
    }
    graph->parents.ends.count = tasks;
    return true;
}

/* Sets what graph_parent_lists() reads. Lists are made only if neither column will do as it is. */
static bool gather_parents(struct graph *graph)
{
    size_t parents_in_rows = 0;
    vec_each (&graph->attributes, row)
        parents_in_rows += graph_ref_task(graph, row->ref) != GRAPH_NONE;
    graph->parents.ends.count = graph->parents.words.count = 0;
    graph->inputs_are_parents =
        graph->input_tags == 1U << REF_TASK && !graph->after.words.count && !parents_in_rows;
    const bool after_is_parents =
        !(graph->input_tags & (1U << REF_TASK | 1U << REF_OUTPUT)) && !parents_in_rows;
    return graph->inputs_are_parents || after_is_parents || merge_parents(graph, parents_in_rows);
}

/* is_in_order() for short lists. It checks that the largest parent named so far is always less than
 * the task. That needs no loop for each task, whose length the processor would keep guessing wrong.
 */
static bool short_lists_are_in_order(const struct graph_lists *lists)
{
    const uint32_t *ends = lists->ends.items;
    uint32_t above[BLOCK + 1]; /* one more than the largest of the words before each */
    uint32_t bound = 0;
    uint32_t task = 0;
    bool early = false;
    for (size_t base = 0; base < lists->words.count && !early; base += BLOCK) {
        const size_t size = MIN(BLOCK, lists->words.count - base);
        above[0] = bound;
        for (size_t i = 0; i < size; i++) {
            const uint32_t next = lists->words.items[base + i] + 1;
            above[i + 1] = bound = MAX(bound, next);
        }
        for (; task < lists->ends.count && ends[task] <= base + size; task++)
            early |= above[ends[task] - base] > task;
    }
    return !early;
}

/* The same for long lists, four words at a time. Vectors are read backwards from a list's end, and
 * the last may reach into earlier lists: in order, those hold only earlier tasks too. */
static bool long_lists_are_in_order(const struct graph_lists *lists)
{
    const uint32_t *words = lists->words.items;
    word_vector early = {0};
    uint32_t begin = 0;
    for (uint32_t task = 0; task < lists->ends.count; task++) {
        uint32_t at = lists->ends.items[task];
        for (; at > begin && at >= VECTOR_WORDS; at -= VECTOR_WORDS)
            early |= (word_vector)(word_vector_at(words + at - VECTOR_WORDS) >= task);
        for (; at > begin; at--)
            early |= (uint32_t)(words[at - 1] >= task);
        begin = lists->ends.items[task];
        if (task % BLOCK == 0 && word_vector_any(early))
            return false;
    }
    return !word_vector_any(early);
}

/* Whether every task comes after its parents already. */
static bool is_in_order(const struct graph_lists *lists)
{
    return lists->words.count > LONG_LIST * lists->ends.count ? long_lists_are_in_order(lists)
                                                              : short_lists_are_in_order(lists);
}

/* One step of a depth-first walk towards parents. */
struct path_step {
    uint32_t task;
    uint32_t next; /* the positions in the parent lists that are still to follow */
    uint32_t end;
};

enum mark {
    UNSEEN,
    ON_PATH,
    PLACED
};

static bool report_cycle(const struct program *program, uint32_t index,
                         const struct path_step *path, size_t depth, uint32_t repeated,
                         struct error *error)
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

static struct path_step enter(const struct graph_lists *lists, uint8_t *marks, uint32_t task)
{
    marks[task] = ON_PATH;
    if (task >= lists->ends.count)
        return (struct path_step){task, 0, 0};
    return (struct path_step){task, task ? lists->ends.items[task - 1] : 0,
                              lists->ends.items[task]};
}

static bool walk(struct program *program, uint32_t index, uint8_t *marks, struct path_step *path,
                 struct error *error)
{
    struct graph *graph = program->graphs.items[index];
    const struct graph_lists lists = *graph_parent_lists(graph);
    uint32_t *placed = graph->order;
    for (uint32_t root = 0; root < graph_task_count(graph); root++) {
        if (marks[root] != UNSEEN)
            continue;
        struct path_step top = enter(&lists, marks, root);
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
    struct path_step *path = reallocarray(NULL, tasks, sizeof *path);
    graph->order = reallocarray(NULL, tasks, sizeof *graph->order);
    const bool ordered = marks && path && graph->order ? walk(program, index, marks, path, error)
                                                       : error_no_memory(error);
    free(marks);
    free(path);
    return ordered;
}
