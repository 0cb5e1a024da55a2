/* Plays the schedule. Finishing a step never disables another, so if one order of play reaches the
 * end then all do. Each lane carries what it is certain has finished on every lane: only its own
 * progress, and what the signals that it waited for carried. */
#include "plan/verify.h"

#include "base/macros.h"

struct whereabouts {
    uint32_t lane;
    uint32_t count;      /* the lane's steps up to and with it; 0 if it is in none */
    uint32_t *knowledge; /* what its signal carries, until the last wait for it has passed */
    uint32_t waiters;
};

struct cursor {
    size_t step, wait;
    uint32_t *knowledge;
};

struct proof {
    const struct lanes_input *input;
    const struct lanes *lanes;
    struct whereabouts *tasks;
    struct cursor *cursors;
    struct error *error;
};

static bool locate_tasks(struct proof *proof)
{
    const struct lanes_input *input = proof->input;
    uint32_t total = graph_task_count(input->graph);
    for (uint32_t index = 0; index < proof->lanes->count; index++) {
        const struct lane *lane = &proof->lanes->items[index];
        for (uint32_t step = 0; step < lane->steps.count; step++) {
            uint32_t task = lane->steps.items[step] & STEP_TASK;
            if (task >= total || proof->tasks[task].count)
                return error_set(proof->error, ERROR_INVALID, "task %u is unknown or placed twice",
                                 task);
            if ((input->blocking && input->blocking[task]) != (lane->kind == LANE_COMMUNICATION))
                return error_set(proof->error, ERROR_INVALID,
                                 "task %u is on the wrong class of lane", task);
            proof->tasks[task] = (struct whereabouts){.lane = index, .count = step + 1};
        }
    }
    const struct whereabouts *previous = NULL;
    for (uint32_t position = 0; position < total; position++) {
        uint32_t task = graph_ordered(input->graph, position);
        const struct whereabouts *here = &proof->tasks[task];
        if (here->count == 0)
            return error_set(proof->error, ERROR_INVALID, "task %u is in no lane", task);
        if (!input->blocking || !input->blocking[task])
            continue;
        if (previous && (previous->lane != here->lane || previous->count > here->count))
            return error_set(proof->error, ERROR_INVALID, "blocking task %u is out of order", task);
        previous = here;
    }
    return true;
}

static uint32_t awaited_step(const struct proof *proof, const struct lane_wait *wait)
{
    return proof->lanes->items[wait->lane].steps.items[wait->count - 1];
}

static bool pair_events(struct proof *proof)
{
    const struct lanes *lanes = proof->lanes;
    for (uint32_t index = 0; index < lanes->count; index++) {
        uint32_t earliest = 0;
        vec_each (&lanes->items[index].waits, wait) {
            if (wait->step < earliest || wait->step >= lanes->items[index].steps.count)
                return error_set(proof->error, ERROR_INVALID, "lane %u has a misplaced wait",
                                 index);
            earliest = wait->step;
            if (wait->lane >= lanes->count || wait->count == 0 ||
                wait->count > lanes->items[wait->lane].steps.count ||
                !(awaited_step(proof, wait) & STEP_SIGNALS))
                return error_set(proof->error, ERROR_INVALID, "a wait of lane %u has no signal",
                                 index);
            proof->tasks[awaited_step(proof, wait) & STEP_TASK].waiters++;
        }
    }
    for (uint32_t index = 0; index < lanes->count; index++)
        vec_each (&lanes->items[index].steps, step)
            if (*step & STEP_SIGNALS && proof->tasks[*step & STEP_TASK].waiters == 0)
                return error_set(proof->error, ERROR_INVALID, "the signal of task %u has no wait",
                                 *step & STEP_TASK);
    return true;
}

/* False while the lane's next step has a wait that can't pass yet. */
static bool pass_waits(struct proof *proof, uint32_t index)
{
    const struct lane *lane = &proof->lanes->items[index];
    struct cursor *cursor = &proof->cursors[index];
    for (; cursor->wait < lane->waits.count; cursor->wait++) {
        const struct lane_wait *wait = &lane->waits.items[cursor->wait];
        if (wait->step != cursor->step)
            break;
        struct whereabouts *signal = &proof->tasks[awaited_step(proof, wait) & STEP_TASK];
        if (!signal->knowledge)
            return false;
        for (uint32_t other = 0; other < proof->lanes->count; other++)
            cursor->knowledge[other] = MAX(cursor->knowledge[other], signal->knowledge[other]);
        if (--signal->waiters == 0) {
            free(signal->knowledge);
            signal->knowledge = NULL;
        }
    }
    return true;
}

static bool play_step(struct proof *proof, uint32_t index)
{
    struct cursor *cursor = &proof->cursors[index];
    uint32_t task = proof->lanes->items[index].steps.items[cursor->step] & STEP_TASK;
    struct words parents = graph_parents(proof->input->graph, task);
    for (uint32_t i = 0; i < parents.count; i++) {
        const struct whereabouts *parent = &proof->tasks[parents.items[i]];
        if (cursor->knowledge[parent->lane] < parent->count)
            return error_set(proof->error, ERROR_INVALID,
                             "nothing covers the edge from task %u to task %u", parents.items[i],
                             task);
    }
    cursor->knowledge[index] = (uint32_t)++cursor->step;
    if (proof->tasks[task].waiters == 0)
        return true;
    size_t size = proof->lanes->count * sizeof(uint32_t);
    proof->tasks[task].knowledge = malloc(size);
    if (!proof->tasks[task].knowledge)
        return error_no_memory(proof->error);
    memcpy(proof->tasks[task].knowledge, cursor->knowledge, size);
    return true;
}

static bool play(struct proof *proof)
{
    const struct lanes *lanes = proof->lanes;
    for (bool moved = true; moved;) {
        moved = false;
        for (uint32_t index = 0; index < lanes->count; index++)
            while (proof->cursors[index].step < lanes->items[index].steps.count &&
                   pass_waits(proof, index)) {
                if (!play_step(proof, index))
                    return false;
                moved = true;
            }
    }
    for (uint32_t index = 0; index < lanes->count; index++)
        if (proof->cursors[index].step < lanes->items[index].steps.count)
            return error_set(proof->error, ERROR_INVALID, "lane %u deadlocks at step %zu", index,
                             proof->cursors[index].step);
    return true;
}

bool lanes_verify(const struct lanes_input *input, const struct lanes *lanes, struct error *error)
{
    size_t total = graph_task_count(input->graph);
    size_t width = lanes->count;
    struct proof proof = {input, lanes, calloc(total + 1, sizeof(struct whereabouts)),
                          calloc(width + 1, sizeof(struct cursor)), error};
    uint32_t *knowledge = calloc(width * width + 1, sizeof(*knowledge));
    bool proved = (proof.tasks && proof.cursors && knowledge) || error_no_memory(error);
    for (size_t index = 0; proved && index < width; index++)
        proof.cursors[index].knowledge = knowledge + index * width;
    proved = proved && locate_tasks(&proof) && pair_events(&proof) && play(&proof);
    for (size_t task = 0; proof.tasks && task < total; task++)
        free(proof.tasks[task].knowledge);
    free(proof.tasks);
    free(proof.cursors);
    free(knowledge);
    return proved;
}
