/* What can be said of a graph's values before it runs. */
#include "graph/files_unfold.h"

#include <limits.h>

struct known_value known_nothing(struct unfolder *unfolder, const char *name)
{
    return (struct known_value){.name = name, .number = 2 * ++unfolder->order->value_count};
}

static struct digest key_of(char tag, struct span key)
{
    struct digest digest = {0};
    digest_add(&digest, &tag, 1);
    digest_add(&digest, key.data, key.size);
    return digest;
}

static const struct known_value *recall(const struct unfolded_body *body, char tag, struct span key)
{
    const struct digest digest = key_of(tag, key);
    return map_get(&body->values, &digest, sizeof digest);
}

/* Gives what the body has under the key, which becomes `value` if that is nothing yet. */
static struct known_value remember(struct unfolder *unfolder, struct unfolded_body *body, char tag,
                                   struct span key, struct known_value value)
{
    const struct digest digest = key_of(tag, key);
    struct map_entry *entry = map_insert(&body->values, &digest, sizeof digest);
    if (entry && entry->value)
        return *(const struct known_value *)entry->value;
    unfolder->failed |= !entry || !(entry->value = arena_copy(&body->arena, &value, sizeof value));
    return value;
}

struct known_value known_callee(struct unfolder *unfolder, struct unfolded_body *body,
                                const struct known_value *variables, uint32_t task, unsigned depth)
{
    const struct graph *graph = body->graph;
    const struct graph_op op = graph_task_op(graph, task);
    const uint32_t ref = attributes_ref(graph_attributes(graph, task), KEY_CALLEE);
    struct known_value callee = {0};
    if (ref != GRAPH_NONE)
        callee = known_of_ref(unfolder, body, variables, ref, depth);
    else if (op.kind != TASK_SWITCH)
        callee.bound = program_graph(unfolder->ordering->part->program, op.argument);
    const struct words inputs = graph_inputs(graph, task);
    const uint32_t given = callee.argument_count;
    struct known_value *arguments =
        arena_array(&body->arena, struct known_value, (size_t)given + inputs.count + 1);
    unfolder->failed |= !arguments;
    if (!arguments)
        return (struct known_value){0};
    for (uint32_t i = 0; i < given + inputs.count; i++)
        arguments[i] =
            i < given ? callee.arguments[i]
                      : known_of_ref(unfolder, body, variables, inputs.items[i - given], depth);
    callee.arguments = arguments;
    callee.argument_count += inputs.count;
    return callee;
}

static struct known_value resolve_output(struct unfolder *unfolder, struct unfolded_body *body,
                                         uint32_t ref, unsigned depth)
{
    const struct graph *graph = body->graph;
    const uint32_t task = graph_ref_task(graph, ref);
    const uint32_t key[] = {task, task == ref ? 0 : graph_link(graph, ref)->output};
    const struct span span = {(const char *)key, sizeof key};
    const struct known_value *earlier = recall(body, 't', span);
    if (earlier)
        return *earlier;
    struct known_value value = known_nothing(
        unfolder, task < graph->names.count ? graph_text(graph, graph->names.items[task]) : NULL);
    if (graph_task_kind(graph, task) == TASK_BIND && depth < DEEPEST_CALL &&
        !attributes_have_each(graph_attributes(graph, task))) {
        const uint32_t number = value.number;
        value = known_callee(unfolder, body, NULL, task, depth + 1);
        value.number = number;
    }
    return remember(unfolder, body, 't', span, value);
}

struct known_value known_of_ref(struct unfolder *unfolder, struct unfolded_body *body,
                                const struct known_value *variables, uint32_t ref, unsigned depth)
{
    switch (ref_tag(ref)) {
    case REF_PARAM:
        return body->params[ref_index(ref)];
    case REF_CONSTANT:
        return (struct known_value){.view = graph_constant(body->graph, ref)};
    case REF_EACH:
        return variables ? variables[ref_index(ref)] : known_nothing(unfolder, NULL);
    case REF_VARIABLE:
        return remember(unfolder, body, 'v',
                        span_of(graph_text(body->graph, graph_link(body->graph, ref)->name)),
                        known_nothing(unfolder, NULL));
    case REF_TASK:
    case REF_OUTPUT:
        return resolve_output(unfolder, body, ref, depth);
    default:
        return known_nothing(unfolder, NULL);
    }
}

struct known_value known_item(struct unfolder *unfolder, struct unfolded_body *body,
                              const struct graph_attribute *row)
{
    const char *name = graph_text(body->graph, row->text);
    const uint32_t list[] = {known_of_ref(unfolder, body, NULL, row->ref, 0).number, row->ref};
    const struct span key = {(const char *)list, list[0] ? sizeof *list : sizeof list};
    const struct known_value by_name =
        remember(unfolder, body, 'n', span_of(name), known_nothing(unfolder, name));
    return remember(unfolder, body, 'l', key, by_name);
}

struct value known_small_value(const struct known_value *known)
{
    struct value value = {0};
    if (known->number || known->view.size > PATH_MAX ||
        !value_from_view(&value, &known->view, NULL))
        return (struct value){0};
    return value;
}
