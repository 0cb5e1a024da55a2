/* The namespace that a graph's tasks and parameters share: an open-addressed table of references,
 * which costs about ten bytes a name because the names stay in the graph's texts. */
#include "graph/internal.h"

#include <stdio.h>

static const char *name_of(const struct graph *graph, uint32_t ref)
{
    return graph_text(graph, ref_tag(ref) == REF_PARAM ? graph->params.items[ref_index(ref)].name
                                                       : graph->names.items[ref]);
}

/* The name's slot, or the free one where it would go. */
static uint32_t *probe(const struct graph *graph, const char *name)
{
    for (uint64_t at = hash_bytes(name, strlen(name), (uintptr_t)graph->name_slots);; at++) {
        uint32_t *slot = &graph->name_slots[at & (graph->name_capacity - 1)];
        if (*slot == GRAPH_NONE || strcmp(name_of(graph, *slot), name) == 0)
            return slot;
    }
}

static bool grow(struct graph *graph)
{
    uint32_t *old = graph->name_slots;
    const size_t old_capacity = graph->name_capacity;
    size_t capacity = MAX(2 * old_capacity, 16);
    while (capacity < 2 * graph->names.count)
        capacity *= 2;
    uint32_t *slots = malloc(capacity * sizeof *slots);
    if (!slots)
        return false;
    graph->name_slots = memset(slots, 0xff, capacity * sizeof *slots);
    graph->name_capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i] != GRAPH_NONE)
            *probe(graph, name_of(graph, old[i])) = old[i];
    free(old);
    return true;
}

uint32_t names_enter(struct graph *graph, uint32_t ref)
{
    if (2 * graph->name_count >= graph->name_capacity && !grow(graph))
        return GRAPH_NONE;
    uint32_t *slot = probe(graph, name_of(graph, ref));
    if (*slot == GRAPH_NONE) {
        *slot = ref;
        graph->name_count++;
    }
    return *slot;
}

void names_forget(struct graph *graph)
{
    free(graph->name_slots);
    graph->name_slots = NULL;
    graph->name_capacity = 0;
    graph->name_count = 0;
}

bool names_check(const char *name, struct error *error)
{
    const size_t length = strnlen(name, GRAPH_MAX_NAME + 1);
    if (length == 0)
        return error_set(error, ERROR_INVALID, "a name is empty");
    if (length > GRAPH_MAX_NAME)
        return error_set(error, ERROR_LIMIT, "a name is longer than the limit of %d bytes",
                         GRAPH_MAX_NAME);
    if (text_is_printable(name, length) && !strpbrk(name, ":/[]"))
        return true;
    struct buffer shown = {0};
    text_escape(&shown, name, length);
    error_format(error, ERROR_INVALID,
                 "\"%s\" can't be a name: a name is printable text without : / [ or ]",
                 buffer_text(&shown));
    buffer_fini(&shown);
    return false;
}

uint32_t graph_find(const struct graph *graph, const char *name)
{
    return graph->name_count ? *probe(graph, name) : GRAPH_NONE;
}

static bool has_name(const struct graph *graph, uint32_t task)
{
    return task < graph->names.count && graph->names.items[task];
}

const char *graph_task_name(const struct graph *graph, uint32_t task, struct short_text *spare)
{
    if (has_name(graph, task))
        return name_of(graph, task);
    if (task < graph_task_count(graph) && graph_task_kind(graph, task) == TASK_EARLIER)
        return graph_text(graph, graph_task_op(graph, task).argument);
    (void)snprintf(spare->text, sizeof spare->text, "#%u", task);
    return spare->text;
}

uint32_t graph_find_task(const struct graph *graph, const char *name)
{
    int64_t index = 0;
    struct short_text spare;
    if (name[0] == '#' && text_to_integer(span_of(name + 1), &index) && index >= 0 &&
        index < graph_task_count(graph) &&
        strcmp(graph_task_name(graph, (uint32_t)index, &spare), name) == 0)
        return (uint32_t)index;
    const uint32_t ref = graph_find(graph, name);
    return ref_tag(ref) == REF_TASK ? ref : GRAPH_NONE;
}

void graph_offer_names(const struct graph *graph, struct nearest *nearest)
{
    vec_each (&graph->params, param)
        nearest_offer(nearest, graph_text(graph, param->name));
    vec_each (&graph->names, name)
        if (*name)
            nearest_offer(nearest, graph_text(graph, *name));
}
