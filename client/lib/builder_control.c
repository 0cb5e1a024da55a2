/* Subgraphs, and the kinds of task that call them or touch variables and channels. */
#include "client/lib/graph.h"

static void refuse(tl_graph *graph, const char *message)
{
    struct error error;
    error_format(&error, ERROR_INVALID, "%s", message);
    builder_fail(graph, &error);
}

tl_graph *tl_subgraph(tl_graph *graph, const char *name)
{
    if (!builder_has(graph, name, "a subgraph's name"))
        return NULL;
    struct builder *builder = graph->builder;
    const uint32_t index = (uint32_t)builder->program.graphs.count;
    tl_graph *subgraph =
        program_add_graph(&builder->program) ? builder_add_handle(builder, index) : NULL;
    if (subgraph)
        graph_set_text(subgraph->columns, GRAPH_WHOLE, KEY_NAME, name);
    else
        refuse(graph, "there are too many subgraphs, or no memory for another");
    return subgraph;
}

static bool is_subgraph(tl_graph *graph, const tl_graph *subgraph)
{
    if (!builder_has(graph, subgraph, "a subgraph"))
        return false;
    const bool belongs = subgraph->builder == graph->builder && subgraph->index != 0;
    if (!belongs)
        refuse(graph, "a task can call only what tl_subgraph() made for the same graph");
    return belongs;
}

static tl_task add_caller(tl_graph *graph, const char *name, enum task_kind kind,
                          const tl_graph *subgraph)
{
    return is_subgraph(graph, subgraph)
               ? builder_add_task(graph, name, graph_op(graph->columns, kind, subgraph->index))
               : GRAPH_NONE;
}

/* A task that learns from a reference what to call. */
static tl_task add_chooser(tl_graph *graph, const char *name, enum task_kind kind,
                           enum graph_key key, tl_ref choice)
{
    if (!graph)
        return GRAPH_NONE;
    const tl_task task = builder_add_task(graph, name, graph_op(graph->columns, kind, 0));
    graph_set_ref(graph->columns, task, key, choice);
    return task;
}

static tl_task add_named(tl_graph *graph, const char *name, enum task_kind kind, const char *target)
{
    return builder_has(graph, target, "a variable's or a channel's name")
               ? builder_add_task(graph, name, graph_named_op(graph->columns, kind, target))
               : GRAPH_NONE;
}

tl_task tl_apply(tl_graph *graph, const char *name, const tl_graph *subgraph)
{
    return add_caller(graph, name, TASK_CALL, subgraph);
}

tl_task tl_bind(tl_graph *graph, const char *name, const tl_graph *subgraph)
{
    return add_caller(graph, name, TASK_BIND, subgraph);
}

tl_task tl_grad(tl_graph *graph, const char *name, const tl_graph *subgraph)
{
    return add_caller(graph, name, TASK_GRAD, subgraph);
}

tl_task tl_apply_bound(tl_graph *graph, const char *name, tl_ref bound)
{
    return add_chooser(graph, name, TASK_CALL, KEY_CALLEE, bound);
}

tl_task tl_bind_bound(tl_graph *graph, const char *name, tl_ref bound)
{
    return add_chooser(graph, name, TASK_BIND, KEY_CALLEE, bound);
}

tl_task tl_switch(tl_graph *graph, const char *name, tl_ref index, tl_graph *const *cases,
                  size_t count)
{
    if (!builder_has(graph, (const void *)cases, "a switch's cases"))
        return GRAPH_NONE;
    const tl_task task = add_chooser(graph, name, TASK_SWITCH, KEY_SELECTOR, index);
    for (size_t i = 0; i < count && is_subgraph(graph, cases[i]); i++)
        graph_set_number(graph->columns, task, KEY_CASE, cases[i]->index);
    return task;
}

tl_task tl_loop(tl_graph *graph, const char *name, const tl_graph *body, tl_ref times)
{
    const tl_task task = add_caller(graph, name, TASK_LOOP, body);
    if (task != GRAPH_NONE)
        graph_set_ref(graph->columns, task, KEY_TIMES, times);
    return task;
}

tl_task tl_loop_while(tl_graph *graph, const char *name, const tl_graph *body, tl_task in_body)
{
    const tl_task task = add_caller(graph, name, TASK_LOOP, body);
    if (task != GRAPH_NONE)
        graph_set_number(graph->columns, task, KEY_WHILE, in_body);
    return task;
}

tl_task tl_store(tl_graph *graph, const char *name, const char *variable)
{
    return add_named(graph, name, TASK_SET, variable);
}

tl_task tl_send(tl_graph *graph, const char *name, const char *channel)
{
    return add_named(graph, name, TASK_SEND, channel);
}

tl_task tl_recv(tl_graph *graph, const char *name, const char *channel)
{
    return add_named(graph, name, TASK_RECV, channel);
}

tl_ref tl_variable(tl_graph *graph, const char *name)
{
    return builder_has(graph, name, "a variable's name") ? graph_variable_ref(graph->columns, name)
                                                         : GRAPH_NONE;
}

tl_ref tl_job_output(tl_graph *graph, tl_job job, const char *output)
{
    return builder_has(graph, output, "an output's name")
               ? graph_job_ref(graph->columns, job, output)
               : GRAPH_NONE;
}
