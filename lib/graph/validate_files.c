/* The last pass of validation: which graphs have commands that declare files, in themselves or in
 * what they may call. */
#include "graph/files.h"
#include "graph/internal.h"

/* The subgraphs that a graph may enter, each with the graph: pairs of callee and caller. 0 stands
 * for whichever a bound value has. */
static bool list_calls(const struct graph *graph, uint32_t index, graph_words *calls)
{
    bool listed = true;
    vec_each (&graph->ops, op)
        if (op->kind >= TASK_CALL && op->kind <= TASK_GRAD && op->kind != TASK_SWITCH)
            listed &= vec_push(calls, op->argument) && vec_push(calls, index);
    vec_each (&graph->attributes, row)
        if (row->key == KEY_CASE)
            listed &= vec_push(calls, (uint32_t)row->number) && vec_push(calls, index);
    return listed;
}

static bool mark_callers(struct program *program)
{
    const uint32_t count = (uint32_t)program->graphs.count;
    graph_words calls = {0};
    uint32_t *newest = calloc(count, 2 * sizeof *newest); /* of each callee's calls, from 1 */
    bool listed = newest != NULL;
    for (uint32_t i = 0; listed && i < count; i++)
        listed = list_calls(program_graph(program, i), i, &calls);
    if (listed) {
        /* Each pair's callee gives way to the callee's previous pair. */
        for (uint32_t at = 0; at < calls.count; at += 2) {
            const uint32_t callee = calls.items[at];
            calls.items[at] = newest[callee];
            newest[callee] = at + 1;
        }
        uint32_t *marked = newest + count, waiting = 0;
        for (uint32_t i = 1; i < count; i++)
            if (program_graph(program, i)->has_files)
                marked[waiting++] = i;
        if (waiting)
            marked[waiting++] = 0;
        while (waiting)
            for (uint32_t at = newest[marked[--waiting]]; at; at = calls.items[at - 1]) {
                struct graph *caller = program->graphs.items[calls.items[at]];
                if (!caller->has_files && calls.items[at])
                    marked[waiting++] = calls.items[at];
                caller->has_files = true;
            }
    }
    free(newest);
    vec_fini(&calls);
    return listed;
}

bool validate_files(struct program *program, struct error *error)
{
    bool in_subgraphs = false;
    for (size_t i = 0; i < program->graphs.count; i++) {
        struct graph *graph = program->graphs.items[i];
        graph->has_files =
            i == 0 && attributes_find(graph_attributes(graph, GRAPH_WHOLE), KEY_TARGET);
        if (graph->kinds & KIND_BIT(TASK_RUN))
            vec_each (&graph->attributes, row)
                graph->has_files |= attribute_is_file(row);
        in_subgraphs |= i && graph->has_files;
    }
    return !in_subgraphs || mark_callers(program) || error_no_memory(error);
}
