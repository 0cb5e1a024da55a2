/* Validation as a whole: the limits, the passes, and the place that a message starts with. */
#include "graph/internal.h"
#include "graph/spare_columns.h"

#include <inttypes.h>

bool program_place_error(const struct program *program, uint32_t graph, uint32_t task,
                         const char *key, struct error *error)
{
    const struct graph *content = program_graph(program, graph);
    struct buffer place = {0};
    struct short_text spare;
    if (graph != 0) {
        const char *name =
            attributes_text(content, graph_attributes(content, GRAPH_WHOLE), KEY_NAME);
        if (name)
            buffer_printf(&place, ".graphs.%.200s", name);
        else
            buffer_printf(&place, ".graphs.#%u", graph);
    }
    if (task != GRAPH_WHOLE)
        buffer_printf(&place, ".tasks.%.200s", graph_task_name(content, task, &spare));
    if (key)
        buffer_printf(&place, ".%s", key);
    if (place.size)
        error_format_prefix(error, "%s", place.data + 1);
    buffer_fini(&place);
    return false;
}

static bool within(uint64_t count, uint64_t limit, const char *what, struct error *error)
{
    return count <= limit ||
           error_set(error, ERROR_LIMIT, "the graph has more than the limit of %" PRIu64 " %s",
                     limit, what);
}

static bool check_size(const struct program *program, const struct program_limits *limits,
                       struct error *error)
{
    uint64_t tasks = 0;
    uint64_t edges = 0;
    for (uint32_t i = 0; i < program->graphs.count; i++) {
        const struct graph *graph = program_graph(program, i);
        tasks += graph->task_ops.count;
        edges += graph->after.words.count + graph->inputs.words.count;
        struct attributes rows = {0};
        for (size_t first = 0; first < graph->attributes.count; first += rows.count) {
            rows = attributes_from(graph, first);
            if (__builtin_add_overflow(tasks, MAX(attributes_instances(rows), 1) - 1, &tasks))
                return within(UINT64_MAX, limits->tasks, "tasks", error);
        }
    }
    return within(tasks, limits->tasks, "tasks", error) &&
           within(edges, MIN(limits->edges, REF_INDEX_MAX), "edges", error);
}

bool program_validate(struct program *program, const struct program_limits *limits,
                      struct error *error)
{
    spare_columns_fit(program);
    if (program->graphs.count == 0)
        return error_set(error, ERROR_INVALID, "there is no graph");
    if (!check_size(program, limits, error))
        return false;
    vec_each (&program->graphs, graph)
        if (!validate_layout(*graph, limits->value_bytes, error))
            return false;
    for (uint32_t i = 0; i < program->graphs.count; i++)
        if (!validate_meaning(program, i, error) || !validate_order(program, i, error))
            return false;
    return validate_files(program, error);
}
