#include "plan/describe_survey.h"

#include "plan/memory.h"
#include "plan/verify.h"

/* A task is fused to its only child if it is that child's only parent. */
static bool find_chains(struct survey *survey, const struct plan_links *links)
{
    const struct graph *graph = survey->unit->graph;
    uint32_t count = survey->unit->task_count;
    survey->fused = malloc(((size_t)count + 1) * sizeof(*survey->fused));
    if (!survey->fused)
        return false;
    for (uint32_t position = 0; position < count; position++) {
        uint32_t task = graph_ordered(graph, position);
        uint32_t first = links->starts[task];
        uint32_t edge = links->starts[task + 1] == first + 1 ? links->edges[first] : 0;
        bool fused = edge & EDGE_SOLE && (edge & EDGE_TASK) < count;
        survey->fused[task] = fused ? edge & EDGE_TASK : GRAPH_NONE;
        struct words parents = graph_parents(graph, task);
        survey->edges += parents.count;
        bool follows = parents.count && survey->fused[parents.items[0]] == task;
        if (fused && !follows && !vec_push(&survey->heads, task))
            return false;
    }
    return true;
}

static bool find_path(struct survey *survey, const struct plan_links *links)
{
    uint32_t count = survey->unit->task_count;
    struct lanes_input edges_only = {.graph = survey->input.graph, .costs = survey->input.costs};
    uint64_t *ranks = lanes_ranks(&edges_only); /* index `count`, the end, has rank 0 */
    if (!ranks)
        return false;
    uint32_t task = count;
    for (uint32_t other = 0; other < count; other++) {
        survey->work += survey->input.costs[other];
        task = ranks[other] > ranks[task] ? other : task;
    }
    survey->span = ranks[task];
    while (task < count && vec_push(&survey->path, task)) {
        uint32_t next = count;
        for (uint32_t edge = links->starts[task]; edge < links->starts[task + 1]; edge++)
            if (ranks[links->edges[edge] & EDGE_TASK] > ranks[next])
                next = links->edges[edge] & EDGE_TASK;
        task = next;
    }
    free(ranks);
    return task == count;
}

static bool count_arena_values(struct survey *survey)
{
    const struct plan_unit *unit = survey->unit;
    if (unit->slot_count == 0)
        return true;
    size_t *sizes = calloc(arena_room_count(unit), sizeof(*sizes));
    bool *same_shape = calloc((size_t)unit->task_count + 1, sizeof(*same_shape));
    struct arena_plan *arena =
        sizes && same_shape ? arena_plan_create(unit, &(struct arena_needs){sizes, same_shape})
                            : NULL;
    for (uint32_t slot = 0; arena && slot < unit->slot_count; slot++)
        survey->arena_values += arena->rooms[slot].eligible;
    bool counted = arena != NULL;
    free(arena);
    free(same_shape);
    free(sizes);
    return counted;
}

bool survey_init(struct survey *survey, const struct plan_unit *unit, uint32_t workers,
                 struct error *error)
{
    *survey = (struct survey){.unit = unit};
    const struct plan_links *links = plan_links(unit);
    if (!links || !lanes_input_init(&survey->input, unit, LANES_USUAL_NS))
        return error_no_memory(error);
    survey->lanes = lanes_search(&survey->input, workers);
    if (!survey->lanes || !find_chains(survey, links) || !find_path(survey, links) ||
        !count_arena_values(survey))
        return error_no_memory(error);
    vec_each (&unit->graph->attributes, row)
        survey->hinted |= row->key == KEY_COST;
    for (uint32_t lane = 0; lane < survey->lanes->count; lane++)
        survey->events += survey->lanes->items[lane].waits.count;
    return lanes_verify(&survey->input, survey->lanes, error);
}

void survey_fini(struct survey *survey)
{
    lanes_input_fini(&survey->input);
    lanes_destroy(survey->lanes);
    vec_fini(&survey->path);
    vec_fini(&survey->heads);
    free(survey->fused);
}
