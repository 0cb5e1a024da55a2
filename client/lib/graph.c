/* A graph's life: made or read, checked, sealed and destroyed. */
#include "client/lib/graph.h"

#include "base/io.h"
#include "client/lib/client.h"
#include "graph/json.h"
#include "graph/plugins.h"

#include <unistd.h>

tl_graph *draft_add_handle(struct draft *draft, uint32_t index)
{
    tl_graph *graph = malloc(sizeof *graph);
    if (!graph || !vec_push(&draft->handles, graph)) {
        free(graph);
        return NULL;
    }
    *graph = (tl_graph){.columns = draft->program.graphs.items[index],
                        .draft = draft,
                        .index = index,
                        .last_kernel = GRAPH_NONE};
    return graph;
}

static void drop_handles(struct draft *draft, size_t kept)
{
    while (draft->handles.count > kept) {
        tl_graph *graph = vec_pop(&draft->handles);
        map_fini(&graph->each_counts);
        free(graph);
    }
}

static void destroy_draft(struct draft *draft)
{
    if (!draft)
        return;
    drop_handles(draft, 0);
    vec_fini(&draft->handles);
    program_fini(&draft->program);
    program_fini(&draft->with_plugins);
    free(draft);
}

tl_graph *tl_graph_create(void)
{
    struct draft *draft = calloc(1, sizeof *draft);
    tl_graph *graph =
        draft && program_add_graph(&draft->program) ? draft_add_handle(draft, 0) : NULL;
    if (!graph)
        destroy_draft(draft);
    return graph;
}

void tl_graph_destroy(tl_graph *graph)
{
    if (graph && graph->index == 0)
        destroy_draft(graph->draft);
}

/* Attributes are about to move. */
static void forget_each_counts(tl_graph *graph)
{
    map_fini(&graph->each_counts);
    graph->each_counts = (struct map){0};
    graph->rows_counted = 0;
}

void tl_graph_clear(tl_graph *graph)
{
    if (!graph || graph->index != 0)
        return;
    struct draft *draft = graph->draft;
    drop_handles(draft, 1);
    forget_each_counts(graph);
    program_clear(&draft->program);
    draft->error.code = ERROR_NONE;
    graph->columns = draft->program.graphs.items[0];
    graph->last_kernel = GRAPH_NONE;
}

void draft_fail(tl_graph *graph, const struct error *error)
{
    if (graph->draft->error.code == ERROR_NONE)
        graph->draft->error = *error;
}

bool draft_has(tl_graph *graph, const void *argument, const char *what)
{
    if (graph && !argument) {
        struct error error;
        error_format(&error, ERROR_INVALID, "%s can't be NULL", what);
        draft_fail(graph, &error);
    }
    return graph && argument;
}

static bool seal(tl_graph *graph, struct error *error)
{
    if (!graph)
        return error_set(error, ERROR_INVALID, "there is no graph; did making it fail?");
    if (graph->index != 0)
        return error_set(error, ERROR_INVALID, "a subgraph runs only as part of its graph");
    struct draft *draft = graph->draft;
    if (draft->error.code != ERROR_NONE)
        return error_set(error, draft->error.code, "%s", draft->error.message);
    vec_each (&draft->handles, handle)
        forget_each_counts(*handle);
    return program_seal(&draft->program, error);
}

const struct program *draft_seal(tl_graph *graph, struct error *error)
{
    if (!seal(graph, error))
        return NULL;
    struct draft *draft = graph->draft;
    if (!program_has_plugins(&draft->program))
        return &draft->program;
    program_fini(&draft->with_plugins);
    return program_copy(&draft->with_plugins, &draft->program, error) &&
                   program_embed_plugins(&draft->with_plugins, error)
               ? &draft->with_plugins
               : NULL;
}

bool draft_needs_context(const struct program *program)
{
    vec_each (&program->graphs, graph) {
        vec_each (&(*graph)->ops, op) {
            if (op->kind == TASK_RUN)
                return true;
        }
    }
    return program_has_plugins(program);
}

bool tl_graph_check(tl_graph *graph, tl_error *error)
{
    struct error failure;
    if (seal(graph, &failure) &&
        program_validate(&graph->draft->program, &PROGRAM_DEFAULT_LIMITS, &failure))
        return true;
    client_export_error(error, &failure);
    return false;
}

static const Wire__Limits *limits_of(const tl_file_options *options)
{
    return options && options->client ? link_welcome(options->client->link)->limits : NULL;
}

static bool read_program(struct program *program, struct graph_source source,
                         const tl_file_options *options, struct error *error)
{
    const Wire__Limits *theirs = limits_of(options);
    const struct program_limits limits =
        theirs ? (struct program_limits){theirs->tasks, theirs->edges, theirs->value}
               : PROGRAM_DEFAULT_LIMITS;
    json_t *overrides = NULL;
    if (options && options->overrides) {
        overrides = json_parse_file("overrides", span_of(options->overrides), error);
        if (!overrides)
            return false;
    }
    source.overrides = overrides;
    source.adding = options && options->adding;
    source.limits = &limits;
    const bool was_read = graph_json_read(program, &source, error);
    json_decref(overrides);
    return was_read;
}

static tl_graph *read_graph(struct graph_source source, const tl_file_options *options,
                            tl_error *error)
{
    struct error failure;
    (void)error_no_memory(&failure);
    struct draft *draft = calloc(1, sizeof *draft);
    tl_graph *graph = draft && read_program(&draft->program, source, options, &failure)
                          ? draft_add_handle(draft, 0)
                          : NULL;
    if (!graph) {
        destroy_draft(draft);
        client_export_error(error, &failure);
    }
    return graph;
}

tl_graph *tl_graph_parse(const char *json, const tl_file_options *options, tl_error *error)
{
    return read_graph((struct graph_source){.label = "graph", .text = span_of(json ? json : "")},
                      options, error);
}

tl_graph *tl_graph_load(const char *path, const tl_file_options *options, tl_error *error)
{
    const Wire__Limits *limits = limits_of(options);
    const size_t limit = limits ? limits->graph_file : GRAPH_FILE_LIMIT;
    const bool is_input = path && strcmp(path, "-") == 0;
    const char *label = is_input ? "standard input" : path ? path : "";
    struct error failure;
    struct buffer text = {0};
    tl_graph *graph = NULL;
    if (is_input ? io_read_rest(STDIN_FILENO, label, limit, &text, &failure)
                 : io_read_file(label, limit, &text, &failure))
        graph = read_graph(
            (struct graph_source){.label = label, .text = {buffer_text(&text), text.size}}, options,
            error);
    else
        client_export_error(error, &failure);
    buffer_fini(&text);
    return graph;
}
