/* Costs, and the longest paths that follow from them. */
#include "plan/lanes.h"

#include "base/macros.h"

static void read_hints(struct lanes_input *input, uint64_t usual_ns)
{
    const struct graph *graph = input->graph;
    uint32_t count = graph_task_count(graph);
    uint64_t most = INT64_MAX / ((uint64_t)count + 1); /* so that no sum of costs overflows */
    uint64_t total = 0;
    uint32_t hinted = 0;
    vec_each (&graph->attributes, row)
        if (row->key == KEY_COST && row->task < count) {
            uint64_t *cost = &input->costs[row->task];
            hinted += *cost == 0;
            total -= *cost;
            *cost = MAX(MIN(row->number, most), UINT64_C(1));
            total += *cost;
        }
    uint64_t usual = hinted ? total / hinted : usual_ns;
    for (uint32_t task = 0; task < count; task++)
        if (input->costs[task] == 0)
            input->costs[task] = MAX(usual, UINT64_C(1));
}

bool lanes_input_init(struct lanes_input *input, const struct plan_unit *unit, uint64_t usual_ns)
{
    size_t size = (size_t)unit->task_count + 1;
    *input = (struct lanes_input){.graph = unit->graph, .costs = calloc(size, sizeof(uint64_t))};
    if (!input->costs)
        return false;
    read_hints(input, usual_ns);
    for (uint32_t task = 0; task < unit->task_count; task++) {
        const struct kernel *kernel = plan_task(unit, task)->kernel;
        if (!kernel || !(kernel->definition.flags & TLK_BLOCKING))
            continue;
        if (!input->blocking && !(input->blocking = calloc(size, sizeof(bool))))
            return false;
        input->blocking[task] = true;
    }
    return true;
}

void lanes_input_fini(struct lanes_input *input)
{
    free(input->costs);
    free(input->blocking);
    *input = (struct lanes_input){0};
}

uint64_t *lanes_ranks(const struct lanes_input *input)
{
    const struct graph *graph = input->graph;
    uint32_t count = graph_task_count(graph);
    uint64_t *ranks = calloc((size_t)count + 1, sizeof(*ranks));
    uint64_t later_blocking = 0; /* they run one after another, as if edges joined them */
    for (uint32_t position = count; ranks && position-- > 0;) {
        uint32_t task = graph_ordered(graph, position);
        bool blocking = input->blocking && input->blocking[task];
        uint64_t rank = MAX(ranks[task], blocking ? later_blocking : 0) + lanes_weight(input, task);
        ranks[task] = rank;
        if (blocking)
            later_blocking = rank;
        struct words parents = graph_parents(graph, task);
        for (uint32_t i = 0; i < parents.count; i++)
            ranks[parents.items[i]] = MAX(ranks[parents.items[i]], rank);
    }
    return ranks;
}
