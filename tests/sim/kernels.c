#include "kernels.h"

#include "oracle.h"
#include "virtual/fiber.h"
#include "world.h"

/* The order of a kernel's inputs: see scenario_text.c. */
enum {
    AT_NODE,
    AT_INPUT,
    AT_INDEX,
    AT_CALLER,
};

static uint32_t stuck[MOST_NODES];

uint32_t kernels_stuck(const struct node *node)
{
    return stuck[node->id];
}

static uint64_t number_at(const struct tlk_call *call, uint32_t position)
{
    const struct tlk_value *value = &call->in[position];
    return number_in_value(value->type == TLK_BYTES, value->data, value->size);
}

/* `index_at` is the position of the input that has the node's index in its sweep. */
static void append_path(struct buffer *path, const struct tlk_call *call, const struct node *node,
                        uint32_t index_at)
{
    const struct node *caller = node->scope->caller;
    if (caller) {
        append_path(path, call, caller, index_at + 2);
        if (caller->kind == NODE_LOOP)
            buffer_printf(path, "[%" PRIu64 "]", number_at(call, index_at + 1));
        buffer_append_text(path, "/");
    }
    buffer_append_text(path, node->name);
    if (node->instances)
        buffer_printf(path, "[%" PRIu64 "]", number_at(call, index_at));
}

static const char *path_of(const struct tlk_call *call, const struct node *node)
{
    static struct buffer path;
    buffer_clear(&path);
    append_path(&path, call, node, AT_INDEX);
    return buffer_text(&path);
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

static int run_pure(struct tlk_call *call)
{
    const struct node *node = scenario.nodes[number_at(call, AT_NODE)];
    const uint64_t input = number_at(call, AT_INPUT);
    if (node->kind == NODE_WITNESS) {
        if (world.life != LIFE_CRASHED)
            observe_witness(node, path_of(call, node), input);
        return tlk_return_i64(call, 0, (int64_t)input);
    }
    if (world.life == LIFE_UP)
        trace("job %" PRIu64 " %s is computed%s", node->job->id, path_of(call, node),
              node->duration == FOR_EVER ? " for ever"
              : node->fail_odds          ? ", to fail"
                                         : "");
    if (take_time(call, node, node->duration) != TASK_SUCCEEDED || node->fail_odds)
        return tlk_fail(call, "it has failed");
    return tlk_return_i64(call, 0, (int64_t)node_compute(node, input, number_at(call, AT_INDEX)));
}

static int run_impure(struct tlk_call *call)
{
    const struct node *node = scenario.nodes[number_at(call, AT_NODE)];
    if (world.life == LIFE_CRASHED)
        return tlk_fail(call, "the daemon has gone");
    struct sim_execution *execution =
        observe_start(node, path_of(call, node), 0, number_at(call, AT_INPUT));
    enum task_state state = take_time(call, node, node_draw_duration(node));
    if (state == TASK_SUCCEEDED && node->fail_odds && one_in(node->fail_odds))
        state = TASK_FAILED;
    const uint64_t value = node_draw_value();
    if (world.life != LIFE_CRASHED)
        observe_end(execution, state, value);
    return state == TASK_SUCCEEDED ? tlk_return_i64(call, 0, (int64_t)value)
                                   : tlk_fail(call, "it has failed");
}

void kernels_add(struct registry *registry, bool own)
{
    static const struct tlk_kernel kernels[] = {
        {.name = "own_pure", .run = run_pure},
        {.name = "own_blocking", .run = run_pure, .flags = TLK_BLOCKING},
        {.name = "own_impure", .run = run_impure, .flags = TLK_IMPURE},
    };
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        struct tlk_kernel kernel = kernels[i];
        kernel.name += own ? 0 : strlen("own_");
        kernel.min_inputs = AT_CALLER;
        kernel.max_inputs = TLK_ANY;
        kernel.outputs = 1;
        mem_check(registry_add(registry, &kernel, NULL));
    }
}
