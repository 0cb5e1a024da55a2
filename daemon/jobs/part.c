#include "jobs/part.h"

#include "base/macros.h"
#include "base/mem.h"

static bool sends_to_a_peer(const struct graph *graph)
{
    if (graph->kinds & KIND_BIT(TASK_SEND))
        vec_each (&graph->attributes, row)
            if (row->key == KEY_TO)
                return true;
    return false;
}

void parts_fini(struct parts *parts)
{
    vec_each (&parts->list, part) {
        if (part->plan)
            plan_release(part->plan);
        else
            program_fini(&part->program);
    }
    vec_fini(&parts->list);
    *parts = (struct parts){0};
}

static void append(struct parts *parts, struct plan *plan, const struct program *program)
{
    const struct part part = {plan, *program, parts->task_count};
    mem_check(vec_push(&parts->list, part));
    parts->task_count += graph_task_count(part_graph(&part));
    vec_each (&program->graphs, graph) {
        parts->kinds |= (*graph)->kinds;
        parts->sends_to_peers |= sends_to_a_peer(*graph);
    }
}

void parts_add_plan(struct parts *parts, struct plan *plan)
{
    append(parts, plan_retain(plan), &plan->program);
}

void parts_add(struct parts *parts, struct compiled *compiled)
{
    if (compiled->plan) {
        parts_add_plan(parts, compiled->plan);
        return;
    }
    append(parts, NULL, &compiled->program);
    compiled->program = (struct program){0};
}

const struct part *parts_locate(const struct parts *parts, uint32_t task)
{
    size_t low = 0;
    size_t high = parts->list.count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        if (parts->list.items[middle].first <= task)
            low = middle;
        else
            high = middle;
    }
    return &parts->list.items[low];
}

const char *parts_name(const struct parts *parts, uint32_t task, struct arena *arena)
{
    const struct part *part = parts_locate(parts, task);
    struct short_text spare;
    const char *name = graph_task_name(part_graph(part), task - part->first, &spare);
    return name == spare.text ? mem_must(arena_printf(arena, "#%u", task)) : name;
}

static uint32_t find_name(const struct parts *parts, const char *name)
{
    int64_t number = 0;
    if (name[0] == '#' && text_to_integer(span_of(name + 1), &number) && number >= 0 &&
        number < parts->task_count)
        return (uint32_t)number;
    vec_each (&parts->list, part) {
        const uint32_t ref = graph_find(part_graph(part), name);
        if (ref_tag(ref) == REF_TASK && graph_task_kind(part_graph(part), ref) != TASK_EARLIER)
            return part->first + ref;
    }
    return GRAPH_NONE;
}

bool parts_find(const struct parts *parts, const char *path, uint32_t *task, struct error *error)
{
    char *name = mem_copy(path, strcspn(path, "/["));
    *task = find_name(parts, name);
    if (*task == GRAPH_NONE) {
        struct nearest nearest = {.wrong = name};
        vec_each (&parts->list, part)
            graph_offer_names(part_graph(part), &nearest);
        error_format(error, ERROR_NOT_FOUND, "the job has no task \"%s\"%s", name,
                     nearest_hint(&nearest));
    }
    free(name);
    return *task != GRAPH_NONE;
}

uint32_t parts_resolve(const struct parts *parts, uint32_t task)
{
    const struct part *part = parts_locate(parts, task);
    const struct graph_op op = graph_task_op(part_graph(part), task - part->first);
    if (op.kind != TASK_EARLIER)
        return task;
    const uint32_t found = find_name(parts, graph_text(part_graph(part), op.argument));
    return found == GRAPH_NONE ? task : found;
}
