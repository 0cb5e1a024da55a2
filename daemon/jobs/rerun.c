#include "jobs/shell.h"

#include "base/mem.h"

static uint64_t number_at(const struct map *map, const void *key, size_t size)
{
    const struct map_entry *entry = map_find(map, key, size);
    return entry ? entry->number : 0;
}

/* The serial of the latest rerun in any task that this one comes after. Those have all ended, so
 * each answer is kept, and the whole job costs one walk of its graph. */
static uint64_t latest_rerun_before(struct job *job, uint32_t top)
{
    struct map *known = &job->reruns_before;
    VEC(uint32_t) stack = {0};
    mem_check(vec_push(&stack, top));
    while (stack.count) {
        const uint32_t task = vec_last(&stack);
        if (map_find(known, MAP_ID(task))) {
            stack.count--;
            continue;
        }
        const struct job_part *part = parts_locate(&job->parts, task);
        const struct words parents = graph_parents(part_graph(part), task - part->first);
        uint64_t latest = 0;
        for (uint32_t i = 0; i < parents.count; i++) {
            const uint32_t parent = parts_resolve(&job->parts, part->first + parents.items[i]);
            if (!map_find(known, MAP_ID(parent)))
                mem_check(vec_push(&stack, parent));
            latest = MAX(latest, number_at(known, MAP_ID(parent)));
            latest = MAX(latest, number_at(&job->machine.results.reruns_by_top, MAP_ID(parent)));
        }
        if (vec_last(&stack) == task)
            ((struct map_entry *)mem_must(map_insert(known, MAP_ID(task))))->number = latest;
    }
    vec_fini(&stack);
    return number_at(known, MAP_ID(top));
}

/* Inside a call, the order is not followed: whatever the run comes to after a rerun in the same
 * instance counts. At worst, a task runs again that need not have. */
bool job_has_outdated(struct job *job, const struct result *result)
{
    const struct results *results = &job->machine.results;
    if (results->reruns_by_top.count == 0 || result->top >= job->parts.task_count)
        return false;
    uint64_t latest = latest_rerun_before(job, result->top);
    const char *slash = strchr(result->path, '/');
    if (slash && result->source == RECORD__SOURCE__COMMAND) {
        const struct job_part *part = parts_locate(&job->parts, result->top);
        const uint64_t inside =
            graph_task_kind(part_graph(part), result->top - part->first) == TASK_LOOP
                ? number_at(&results->reruns_by_top, MAP_ID(result->top))
                : number_at(&results->reruns_by_call, result->path, (size_t)(slash - result->path));
        latest = MAX(latest, inside);
    }
    return latest > result->valid_at;
}
