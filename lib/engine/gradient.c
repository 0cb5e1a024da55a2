/* The reverse pass. The tape's nodes that the result depends on become the tasks of a graph, each
 * after those that used its outputs; it is compiled through a cache, and runs as a frame like any
 * other. Nodes are numbered from the result backwards, so neither the graph nor the order in which
 * gradients are summed depends on how the forward pass was scheduled. */
#include "engine/tape.h"

#include "base/mem.h"
#include "engine/call.h"
#include "engine/replay.h"
#include "engine/task.h"
#include "engine/tracer.h"
#include "graph/builder.h"
#include "plan/cache.h"
#include "value/box.h"

enum {
    CACHE_BYTES = 32 << 20
};

static const char rule_name[] = "reverse";

struct reverser {
    struct registry *registry;
    struct plan_cache *cache;
};

/* An input of a task's node. */
struct use {
    uint32_t task, input;
};

struct reversal {
    struct plan *plan;
    struct tape_node **nodes; /* by id */
    uint32_t *task_of;        /* by id, plus one; 0 for a node that the result doesn't depend on */
    uint32_t *node_of;        /* by task */
    uint32_t task_count;
    uint32_t *use_starts; /* by task: where the uses of its outputs begin */
    struct use *uses;
    atomic_bool failed;
    struct error error;
};

static struct value *outputs_of(struct tape_node *node)
{
    return node->values + node->input_count;
}

static struct value *gradients_of(struct tape_node *node)
{
    return outputs_of(node) + node->output_count;
}

/* ---- Summing ---- */

static bool make_zeroes(struct value *value, const struct value *like, struct error *error)
{
    const struct value_view shape = value_view_of(like);
    if (!value_create(value, &shape, error))
        return false;
    memset(value_data(value), 0, shape.size);
    return true;
}

static void add_into(struct value *sum, size_t first, const struct value_view *term)
{
    const size_t count = view_count(term);
    float *singles = value_data(sum);
    double *doubles = value_data(sum);
    if (sum->type == VALUE_F32 && term->type == VALUE_F32)
        for (size_t i = 0; i < count; i++)
            singles[first + i] += ((const float *)term->data)[i];
    else if (sum->type == VALUE_F32)
        for (size_t i = 0; i < count; i++)
            singles[first + i] += (float)((const double *)term->data)[i];
    else if (term->type == VALUE_F64)
        for (size_t i = 0; i < count; i++)
            doubles[first + i] += ((const double *)term->data)[i];
    else
        for (size_t i = 0; i < count; i++)
            doubles[first + i] += (double)((const float *)term->data)[i];
}

/* Sums what the users of a node's outputs have left for it, and frees that. */
static bool gather(struct reversal *reversal, uint32_t task, struct value *seeds,
                   struct error *error)
{
    struct tape_node *node = reversal->nodes[reversal->node_of[task]];
    const uint32_t first = reversal->use_starts[task], end = reversal->use_starts[task + 1];
    for (const struct use *use = reversal->uses + first; use < reversal->uses + end; use++) {
        struct tape_node *user = reversal->nodes[reversal->node_of[use->task]];
        struct value *term = &gradients_of(user)[use->input];
        const uint32_t output = origin_output(user->values[use->input].origin);
        const struct value *result = &outputs_of(node)[output];
        if (result->type == VALUE_OPAQUE)
            return error_set(error, ERROR_FAILED, "no gradient can pass through its object");
        if (term->type == VALUE_NONE)
            continue;
        if (end - first == 1 && user->kind != NODE_ITEM && term->type == result->type) {
            seeds[output] = value_retain(*term);
        } else {
            if (seeds[output].type == VALUE_NONE && !make_zeroes(&seeds[output], result, error))
                return false;
            const struct value_view view = value_view_of(term);
            add_into(&seeds[output], user->item * view_count(&view), &view);
        }
        value_release(term);
    }
    return true;
}

/* ---- One task of the reverse graph ---- */

static bool unstack(struct tape_node *node, const struct value *seed, struct error *error)
{
    size_t offset = 0;
    for (uint32_t i = 0; i < node->input_count && seed->type != VALUE_NONE; i++) {
        if (node->values[i].type == VALUE_NONE)
            continue;
        struct value_view part = value_view_of(&node->values[i]);
        part.size = view_count(&part) * value_type_size(seed->type);
        part.type = seed->type;
        if (node->values[i].origin &&
            !value_slice(&gradients_of(node)[i], seed, offset, &part, error))
            return false;
        offset += part.size;
    }
    return true;
}

static bool apply_rule(struct kernel_call *call, struct tape_node *node, const struct value *seeds)
{
    bool *wanted = malloc(node->input_count);
    if (!wanted)
        return error_no_memory(call->error);
    for (uint32_t i = 0; i < node->input_count; i++)
        wanted[i] = node->values[i].origin != 0;
    const bool applied = kernel_call_gradient(call, plan_task(node->unit, node->task)->kernel,
                                              node->task, node->values, node->input_count,
                                              outputs_of(node), seeds, wanted, gradients_of(node));
    free(wanted);
    return applied;
}

static bool make_seeds(const struct activity *grad, uint32_t task, struct value *seeds,
                       struct error *error)
{
    if (!gather(grad->tape->reversal, task, seeds, error))
        return false;
    if (task == 0) {
        const uint32_t output = origin_output(grad->outputs[0].origin);
        const struct value_view one = view_of_scalar(VALUE_F64, &(double){1});
        if (!make_zeroes(&seeds[output], &grad->outputs[0], error))
            return false;
        add_into(&seeds[output], 0, &one);
    }
    return true;
}

static bool reverse_node(struct kernel_call *call, struct activity *grad, struct tape_node *node,
                         struct value *seeds)
{
    if (!make_seeds(grad, call->base.task, seeds, call->error))
        return false;
    if (node->kind == NODE_KERNEL)
        return apply_rule(call, node, seeds);
    if (node->kind == NODE_STACK)
        return unstack(node, &seeds[0], call->error);
    *(node->kind == NODE_ITEM ? gradients_of(node) : &grad->outputs[node->id]) =
        value_retain(seeds[0]);
    return true;
}

/* The tasks of this graph mean nothing to the user, so a failure is left for the `grad` task. */
static void fail_node(struct reversal *reversal, const struct tape_node *node,
                      const struct error *error)
{
    if (atomic_exchange(&reversal->failed, true))
        return;
    struct short_text spare;
    reversal->error = *error;
    if (node->unit)
        error_format_prefix(&reversal->error, "the gradient of \"%s\"",
                            graph_task_name(node->unit->graph, node->task, &spare));
}

static int run_rule(struct tlk_call *base)
{
    const struct kernel_call *outer = container_of(base, struct kernel_call, base);
    const struct frame *frame = outer->frame;
    struct reversal *reversal = frame->activity->tape->reversal;
    if (atomic_load(&reversal->failed))
        return TLK_OK;
    struct error error;
    struct kernel_call call;
    kernel_call_init(&call, outer->env, frame, &error);
    call.base.task = base->task;
    call.worker = outer->worker;
    call.cancelled = outer->cancelled;
    struct tape_node *node = reversal->nodes[reversal->node_of[base->task]];
    struct value seeds[TLK_MAX_OUTPUTS] = {0};
    if (!reverse_node(&call, frame->activity, node, seeds))
        fail_node(reversal, node, &error);
    value_release_all(seeds, node->output_count);
    return TLK_OK;
}

struct reverser *reverser_create(struct error *error)
{
    struct reverser *reverser = mem_new(struct reverser);
    reverser->cache = plan_cache_create(CACHE_BYTES);
    reverser->registry = registry_create(error);
    const struct tlk_kernel rule = {.name = rule_name, .run = run_rule};
    if (reverser->registry && registry_add(reverser->registry, &rule, error))
        return reverser;
    reverser_destroy(reverser);
    return NULL;
}

void reverser_destroy(struct reverser *reverser)
{
    if (!reverser)
        return;
    plan_cache_destroy(reverser->cache);
    registry_destroy(reverser->registry);
    free(reverser);
}

/* ---- Rules that run in a worker process ---- */

static struct tape_node *node_at(const struct site *site)
{
    const struct reversal *reversal = site->frame->activity->tape->reversal;
    return reversal->nodes[reversal->node_of[site->task]];
}

const struct kernel *gradient_kernel(const struct site *site)
{
    const struct tape_node *node = node_at(site);
    return node->kind == NODE_KERNEL ? plan_task(node->unit, node->task)->kernel : NULL;
}

struct value *gradient_arguments(const struct site *site, uint32_t *count)
{
    const struct activity *grad = site->frame->activity;
    const struct tape_node *node = node_at(site);
    if (atomic_load(&grad->tape->reversal->failed))
        return NULL;
    const uint32_t forward = node->input_count + node->output_count;
    *count = forward + node->output_count + 1;
    struct value *values = mem_array(struct value, *count), *wanted = &values[*count - 1];
    const struct value_view shape = view_of_bytes(NULL, node->input_count);
    struct error error;
    if (!make_seeds(grad, site->task, values + forward, &error) ||
        !value_create(wanted, &shape, &error)) {
        fail_node(grad->tape->reversal, node, &error);
        value_release_all(values, *count);
        free(values);
        return NULL;
    }
    for (uint32_t i = 0; i < forward; i++)
        values[i] = value_retain(node->values[i]);
    for (uint32_t i = 0; i < node->input_count; i++)
        ((bool *)value_data(wanted))[i] = node->values[i].origin != 0;
    return values;
}

uint8_t gradient_accept(const struct site *site, const struct work_report *report)
{
    struct tape_node *node = node_at(site);
    const char *problem = report->state == TASK_FAILED ? report->message : NULL;
    for (uint32_t i = 0; !problem && i < MIN(report->value_count, node->input_count); i++) {
        const struct value_view given = value_view_of(&report->values[i]);
        const struct value_view input = value_view_of(&node->values[i]);
        if (given.type == VALUE_NONE ||
            (value_type_is_real(given.type) && shape_equal(&given, &input)))
            gradients_of(node)[i] = value_retain(report->values[i]);
        else
            problem = "it does not have its input's shape";
    }
    if (problem) {
        struct error error;
        error_format(&error, ERROR_FAILED, "%s", problem);
        fail_node(site->frame->activity->tape->reversal, node, &error);
    }
    return report->state == TASK_CANCELLED ? TASK_CANCELLED : TASK_SUCCEEDED;
}

/* ---- Making the graph ---- */

/* Breadth first from the result. Leaves in use_starts[task] where the task's uses end. */
static uint32_t number_tasks(struct reversal *reversal, uint32_t result)
{
    reversal->node_of[0] = result;
    reversal->task_of[result] = reversal->task_count = 1;
    for (uint32_t task = 0; task < reversal->task_count; task++) {
        const struct tape_node *node = reversal->nodes[reversal->node_of[task]];
        for (uint32_t i = 0; i < node->input_count; i++) {
            const uint32_t source = origin_node(node->values[i].origin);
            if (!source)
                continue;
            if (!reversal->task_of[source]) {
                reversal->node_of[reversal->task_count] = source;
                reversal->task_of[source] = ++reversal->task_count;
            }
            reversal->use_starts[reversal->task_of[source] - 1]++;
        }
    }
    for (uint32_t task = 1; task <= reversal->task_count; task++)
        reversal->use_starts[task] += reversal->use_starts[task - 1];
    return reversal->use_starts[reversal->task_count];
}

static bool find_uses(struct reversal *reversal, const struct tape *tape, uint32_t result)
{
    const size_t count = tape->count + (size_t)1;
    reversal->nodes = calloc(count, sizeof *reversal->nodes);
    reversal->task_of = calloc(3 * count, sizeof(uint32_t));
    if (!reversal->nodes || !reversal->task_of)
        return false;
    reversal->node_of = reversal->task_of + count;
    reversal->use_starts = reversal->node_of + count;
    for (struct tape_node *node = tape->nodes; node; node = node->next)
        reversal->nodes[node->id] = node;
    reversal->uses = calloc(number_tasks(reversal, result) + (size_t)1, sizeof(struct use));
    for (uint32_t task = 0; reversal->uses && task < reversal->task_count; task++) {
        const struct tape_node *node = reversal->nodes[reversal->node_of[task]];
        for (uint32_t i = 0; i < node->input_count; i++) {
            const uint32_t source = reversal->task_of[origin_node(node->values[i].origin)];
            if (source)
                reversal->uses[--reversal->use_starts[source - 1]] = (struct use){task, i};
        }
    }
    return reversal->uses;
}

static bool compile(struct reversal *reversal, const struct run *run, struct error *error)
{
    struct program program = {0};
    struct graph *graph = program_add_graph(&program);
    if (!graph)
        return error_no_memory(error);
    const uint32_t op = graph_named_op(graph, TASK_KERNEL, rule_name);
    for (uint32_t task = 0; task < reversal->task_count; task++) {
        graph_add_task(graph, op);
        for (uint32_t i = reversal->use_starts[task]; i < reversal->use_starts[task + 1]; i++)
            graph_add_after(graph, task, &reversal->uses[i].task, 1);
    }
    const struct reverser *reverser = run->engine->reverser;
    struct program_limits limits = PROGRAM_DEFAULT_LIMITS;
    limits.tasks = REF_INDEX_MAX; /* the tape has kept to the run's limit */
    const struct plan_options options = {reverser->registry, &limits, run->env.owner};
    if (program_seal(&program, error))
        reversal->plan = plan_cache_compile(reverser->cache, &program, &options, error);
    program_fini(&program);
    return reversal->plan;
}

/* ---- The `grad` task ---- */

static bool give_gradients(struct activity *grad, struct error *error)
{
    const uint32_t *readers = grad->site.frame->unit->readers + site_task(&grad->site)->slot;
    for (struct tape_node *node = grad->tape->nodes; node; node = node->next) {
        if (node->kind != NODE_INPUT || grad->outputs[node->id].type != VALUE_NONE)
            continue;
        const struct value *input = outputs_of(node);
        if (value_type_is_real(input->type)) {
            if (!make_zeroes(&grad->outputs[node->id], input, error))
                return false;
        } else if (readers[node->id]) {
            return error_set(error, ERROR_FAILED,
                             "its input %u is %s, and only f32 and f64 have gradients; write a "
                             "number as 3.0, not 3",
                             node->id - 1, value_type_name(input->type));
        }
    }
    return true;
}

static void conclude(struct executor *executor, struct activity *grad, uint8_t state)
{
    struct reversal *reversal = grad->tape->reversal;
    if (state == TASK_SUCCEEDED && grad->outputs[0].type != VALUE_NONE &&
        !give_gradients(grad, &executor->error))
        state = TASK_FAILED;
    for (uint32_t i = 0; i < grad->output_count; i++)
        grad->outputs[i].origin = 0;
    if (reversal) {
        plan_release(reversal->plan);
        free((void *)reversal->nodes);
        free(reversal->task_of);
        free(reversal->uses);
        free(reversal);
    }
    tape_destroy(grad->tape);
    grad->tape = NULL;
    if (state == TASK_CANCELLED && !grad->noted) {
        replay_note_catch(&grad->site, CATCH_REVERSAL, 0);
        grad->state = state;
        grad->noted = true;
    }
    if (grad->noted)
        activity_settle(executor, grad);
    else
        activity_end(executor, grad, state);
}

static bool check_result(const struct activity *grad, struct error *error)
{
    const struct value_view result = value_view_of(&grad->outputs[0]);
    if (grad->tape->broken)
        return error_set(error, ERROR_LIMIT,
                         "it ran more kernels than memory or the limit of tasks can keep");
    if (result.type == VALUE_NONE && run_attention(activity_run(grad)) & ATTEND_DRY)
        return true;
    if (!value_type_is_tensor(result.type) || view_count(&result) != 1)
        return error_set(error, ERROR_FAILED, "the subgraph's output must be one number; sum it");
    return true;
}

static struct frame *begin_reversal(struct executor *executor, struct activity *grad)
{
    struct reversal *reversal = grad->tape->reversal = mem_new(struct reversal);
    if (!find_uses(reversal, grad->tape, origin_node(grad->outputs[0].origin)))
        (void)error_no_memory(&executor->error);
    else if (compile(reversal, activity_run(grad), &executor->error))
        return call_create_frame(executor, &grad->site, &reversal->plan->units[0]);
    return NULL;
}

void gradient_reverse(struct executor *executor, struct activity *grad)
{
    if (!executor->worker) {
        executor_yield(executor, activity_item(grad, gradient_reverse));
        return;
    }
    uint8_t state = grad->state;
    if (state == TASK_SUCCEEDED && !check_result(grad, &executor->error))
        state = TASK_FAILED;
    if (state == TASK_SUCCEEDED && replay_was_caught(&grad->site, CATCH_REVERSAL))
        state = TASK_CANCELLED;
    if (state != TASK_SUCCEEDED || !grad->outputs[0].origin) {
        conclude(executor, grad, state);
        return;
    }
    struct frame *frame = begin_reversal(executor, grad);
    if (!frame) {
        conclude(executor, grad, TASK_FAILED);
        return;
    }
    frame->tape = NULL;
    frame->reverses = true;
    if (frame->run->tracer)
        tracer_enter(executor->worker, frame);
    executor_defer(executor, item_make(ITEM_BEGIN, frame, 0, 0));
}

void gradient_return(struct executor *executor, struct frame *frame)
{
    struct activity *grad = frame->activity;
    const struct reversal *reversal = grad->tape->reversal;
    uint8_t state = call_leave(executor, frame);
    if (reversal->failed) {
        executor->error = reversal->error;
        state = run_stops(activity_run(grad), site_tolerance(&grad->site)) ? TASK_CANCELLED
                                                                           : TASK_FAILED;
    }
    conclude(executor, grad, state);
}

uint8_t gradient_check(struct executor *executor, const struct site *site)
{
    for (uint32_t i = 0; site->frame->tape && i < site_task(site)->input_count; i++) {
        const struct value *input = site_operand(site, i);
        if (input->origin || input->type == VALUE_OPAQUE) {
            error_format(&executor->error, ERROR_FAILED,
                         "\"grad\" has no gradient rule: it can't take what an enclosing \"grad\" "
                         "depends on");
            return TASK_FAILED;
        }
    }
    return TASK_RUNNING;
}
