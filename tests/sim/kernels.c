#include "kernels.h"

#include "oracle/oracle.h"
#include "virtual/fiber.h"
#include "virtual/workers.h"
#include "world.h"

/* The order of a kernel's inputs: see scenario_text.c. */
enum {
    AT_NODE,
    AT_INPUT,
    AT_INDEX,
    AT_CALLER,
    MOST_INPUTS = AT_CALLER + 2 * MOST_DEPTH
};

static uint32_t stuck[MOST_NODES];

uint32_t kernels_stuck(const struct node *node)
{
    return stuck[node->id];
}

/* The numbers that a kernel's inputs stand for. */
struct sim_inputs {
    uint64_t at[MOST_INPUTS];
};

static struct sim_inputs inputs_of_call(const struct tlk_call *call)
{
    struct sim_inputs inputs = {0};
    for (uint32_t i = 0; i < call->in_count; i++)
        inputs.at[i] =
            number_in_value(call->in[i].type == TLK_BYTES, call->in[i].data, call->in[i].size);
    return inputs;
}

/* `index` points to the node's index in its sweep, which the places of its callers follow. */
static void append_path(struct buffer *path, const struct node *node, const uint64_t *index)
{
    const struct node *caller = node->scope->caller;
    if (caller) {
        append_path(path, caller, index + 2);
        if (caller->kind == NODE_LOOP)
            buffer_printf(path, "[%" PRIu64 "]", index[1]);
        buffer_append_text(path, "/");
    }
    buffer_append_text(path, node->name);
    if (node->instances)
        buffer_printf(path, "[%" PRIu64 "]", *index);
}

/* Lasts until the next call. */
static const char *path_of(const struct sim_inputs *inputs)
{
    static struct buffer path;
    buffer_clear(&path);
    append_path(&path, scenario.nodes[inputs->at[AT_NODE]], &inputs->at[AT_INDEX]);
    return buffer_text(&path);
}

/* Whether its process is still there. If not, it only runs so that its memory can be freed. */
static bool is_real(const struct tlk_call *call)
{
    return world.life != LIFE_CRASHED && !worker_has_died(call);
}

static bool is_cancelled(const void *call)
{
    return tlk_cancelled((const struct tlk_call *)call);
}

/* Gives how it ends, unless it fails for reasons of its own. */
static enum task_state take_time(const struct tlk_call *call, const struct node *node,
                                 uint64_t duration)
{
    const uint64_t began = world.now;
    /* It ends well before its limit or at it, so that the engine is sure to agree which. */
    if (node->timeout && duration > node->timeout / 2)
        duration = node->timeout;
    if (duration) {
        stuck[node->id] += duration == FOR_EVER;
        fiber_wait(duration, is_cancelled, call);
        stuck[node->id] -= duration == FOR_EVER;
    }
    if (!tlk_cancelled(call))
        return TASK_SUCCEEDED;
    return node->timeout && world.now >= began + node->timeout ? TASK_FAILED : TASK_CANCELLED;
}

static int fail(struct tlk_call *call, const struct node *node)
{
    if (node->crashes && is_real(call) && !tlk_cancelled(call))
        worker_crash(call);
    return tlk_fail(call, "it has failed");
}

static int run_pure(struct tlk_call *call)
{
    const struct sim_inputs inputs = inputs_of_call(call);
    const struct node *node = scenario.nodes[inputs.at[AT_NODE]];
    const uint64_t input = inputs.at[AT_INPUT];
    if (node->kind == NODE_WITNESS) {
        if (is_real(call))
            observe_witness(node, path_of(&inputs), input);
        return tlk_return_i64(call, 0, (int64_t)input);
    }
    if (is_real(call))
        trace("job %" PRIu64 " %s is computed%s", node->job->id, path_of(&inputs),
              node->duration == FOR_EVER ? " for ever"
              : node->fail_odds          ? ", to fail"
                                         : "");
    if (take_time(call, node, node->duration) != TASK_SUCCEEDED || node->fail_odds)
        return fail(call, node);
    return tlk_return_i64(call, 0, (int64_t)node_compute(node, input, inputs.at[AT_INDEX]));
}

static int run_impure(struct tlk_call *call)
{
    const struct sim_inputs inputs = inputs_of_call(call);
    const struct node *node = scenario.nodes[inputs.at[AT_NODE]];
    if (!is_real(call))
        return fail(call, node);
    struct sim_execution *execution = observe_start(node, path_of(&inputs), 0, inputs.at[AT_INPUT]);
    enum task_state state = take_time(call, node, node_draw_duration(node));
    if (state == TASK_SUCCEEDED && node->fail_odds && one_in(node->fail_odds))
        state = TASK_FAILED;
    const uint64_t value = node_draw_value();
    if (is_real(call))
        observe_end(execution, state, value);
    return state == TASK_SUCCEEDED ? tlk_return_i64(call, 0, (int64_t)value) : fail(call, node);
}

void kernels_add(struct registry *registry, void *process)
{
    static const struct tlk_kernel kernels[] = {
        {.name = "own_pure", .run = run_pure},
        {.name = "own_blocking", .run = run_pure, .flags = TLK_BLOCKING},
        {.name = "own_impure", .run = run_impure, .flags = TLK_IMPURE},
    };
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        struct tlk_kernel kernel = kernels[i];
        kernel.name += process ? 0 : strlen("own_");
        kernel.min_inputs = AT_CALLER;
        kernel.max_inputs = MOST_INPUTS;
        kernel.outputs = 1;
        kernel.data = process;
        mem_check(registry_add(registry, &kernel, NULL));
    }
}

static void note_outcome(const struct work *work, bool lost)
{
    if (work->kind != WORK_KERNEL || !(work->kernel->definition.flags & TLK_IMPURE))
        return;
    struct sim_inputs inputs = {0};
    for (uint32_t i = 0; i < work->input_count; i++) {
        const struct value_view view = value_view_of(&work->inputs[i]);
        inputs.at[i] = number_in_value(view.type == VALUE_BYTES, view.data, view.size);
    }
    observe_worker_outcome(scenario.nodes[inputs.at[AT_NODE]], path_of(&inputs),
                           inputs.at[AT_INPUT], lost);
}

void kernels_note_report(const struct work *work)
{
    note_outcome(work, false);
}

void kernels_note_loss(const struct work *work)
{
    note_outcome(work, true);
}
