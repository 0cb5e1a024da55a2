#include "support/random_programs.h"

#include "base/hash.h"
#include "kernels/invoke.h"

#include <stdio.h>

/* ---- The world ---- */

static uint64_t fold(uint64_t hash, const void *data, size_t size)
{
    return size ? hash_bytes(data, size, hash) : hash;
}

int64_t world_digit(uint64_t hash)
{
    return hash % 61 == 0 ? -1 : (int64_t)((hash >> 8) % 3);
}

static int mix(struct tlk_call *call)
{
    uint64_t hash = call->task;
    for (uint32_t i = 0; i < call->in_count; i++)
        hash = fold(hash, call->in[i].data, call->in[i].size);
    return world_digit(hash) < 0 ? tlk_fail(call, "unlucky")
                                 : tlk_return_f64(call, 0, (double)world_digit(hash));
}

double world_slope(uint32_t task, uint32_t input)
{
    return 1 + (task + input) % 2;
}

static int mix_gradient(struct tlk_call *call)
{
    for (uint32_t i = 0; i < call->in_count; i++)
        for (uint64_t k = 0; call->out[i].data && k < tlk_count(&call->out[i]); k++)
            ((double *)call->out[i].data)[k] +=
                world_slope(call->task, i) * tlk_number(call->seeds, 0);
    return TLK_OK;
}

int64_t world_whim(const char *path, const void *input, size_t size)
{
    return (int64_t)((fold(hash_bytes(path, strlen(path), 0), input, size) >> 8) % 3);
}

/* An integer from 0 to 2. It differs with the task's path, so every `while` on it ends. */
static int whim(struct tlk_call *call)
{
    char path[200];
    kernel_name_task(container_of(call, struct kernel_call, base), path, sizeof path);
    return tlk_return_i64(call, 0, world_whim(path, call->in[0].data, call->in[0].size));
}

struct rig *world_create_rig(void)
{
    struct rig *rig = rig_create(3, NULL);
    rig_add_kernel(rig, (struct tlk_kernel){"mix", mix, 0, TLK_ANY, 1, .gradient = mix_gradient});
    rig_add_kernel(rig, (struct tlk_kernel){"whim", whim, 1, 1, .outputs = 1});
    return rig;
}

uint64_t world_fold_values(uint64_t hash, const struct value *values, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        const struct value_view view = value_view_of(&values[i]);
        hash = fold(hash, view.data, view.size);
    }
    return hash;
}

int64_t world_touch(uint64_t *sum, const char *path, const struct value *inputs, uint32_t count)
{
    const uint64_t hash = world_fold_values(hash_bytes(path, strlen(path), 0), inputs, count);
    *sum += hash;
    return world_digit(hash);
}

void world_answer(struct rig *rig, struct effect *effect)
{
    struct effect_result result = {.state = TASK_SUCCEEDED};
    struct value value;
    if (effect->kind != EFFECT_RESTORE && effect->kind != EFFECT_CHECKPOINT) {
        value = value_f64(
            (double)world_touch(rig->data, effect->path, effect->inputs, effect->input_count));
        result = (struct effect_result){value.as.f64 < 0 ? TASK_FAILED : TASK_SUCCEEDED,
                                        effect->kind == EFFECT_RECV,
                                        "unlucky",
                                        &value,
                                        effect->kind != EFFECT_SEND,
                                        0};
    }
    effect_complete(effect, &result);
}

/* ---- Random programs. Graph N calls only later ones; each has two parameters and two outputs.
 * Graph GRAPHS + N is for `grad`: it mixes graph N's outputs into one. */

struct maker {
    struct graph *graph;
    uint64_t *state;
    uint32_t index;
    uint32_t refs[PARAMS + 3 * MOST_TASKS], ref_count; /* of digits */
    bool effects;
};

static uint32_t pick(const struct maker *maker, uint32_t bound)
{
    return random_below(maker->state, bound);
}

static uint32_t any_ref(struct maker *maker)
{
    const double digit = pick(maker, 3);
    const struct value_view view = view_of_scalar(VALUE_F64, &digit);
    return pick(maker, 6) ? maker->refs[pick(maker, maker->ref_count)]
                          : graph_add_constant(maker->graph, &view);
}

static uint32_t add_task(struct maker *maker, uint32_t op, uint32_t inputs)
{
    const uint32_t task = graph_add_task(maker->graph, op);
    for (uint32_t i = 0; i < inputs; i++)
        graph_add_inputs(maker->graph, task, (uint32_t[]){any_ref(maker)}, 1);
    return task;
}

static uint32_t any_callee(struct maker *maker)
{
    return maker->index + 1 + pick(maker, GRAPHS - maker->index - 1);
}

static uint32_t add_whim(struct maker *maker)
{
    return add_task(maker, graph_named_op(maker->graph, TASK_KERNEL, "whim"), 1);
}

static uint32_t add_caller(struct maker *maker)
{
    struct graph *graph = maker->graph;
    const uint32_t form = pick(maker, 7);
    if (form == 0) {
        const uint32_t bound = add_task(maker, graph_op(graph, TASK_BIND, any_callee(maker)), 1);
        graph_set_ref(graph, add_task(maker, graph_op(graph, TASK_CALL, 0), 1), KEY_CALLEE, bound);
        return bound + 1;
    }
    if (form >= 5)
        return add_task(maker, graph_op(graph, TASK_GRAD, GRAPHS + any_callee(maker)), PARAMS);
    const uint32_t control = form == 1 || form == 3 ? add_whim(maker) : GRAPH_NONE;
    const enum task_kind kind = form == 1 ? TASK_SWITCH : form == 2 ? TASK_CALL : TASK_LOOP;
    const uint32_t task =
        add_task(maker, graph_op(graph, kind, form == 1 ? 0 : any_callee(maker)), PARAMS);
    if (control != GRAPH_NONE)
        graph_set_ref(graph, task, form == 1 ? KEY_SELECTOR : KEY_TIMES, control);
    if (form == 4)
        graph_set_number(graph, task, KEY_WHILE, WHILE_TASK);
    for (int i = 0; form == 1 && i < 3; i++)
        graph_set_number(graph, task, KEY_CASE, any_callee(maker));
    return task;
}

static uint32_t add_effect(struct maker *maker)
{
    struct graph *graph = maker->graph;
    const uint32_t form = pick(maker, 4);
    if (form == 0) {
        const uint32_t task = add_task(maker, graph_op(graph, TASK_RUN, 0), 0);
        graph_set_text(graph, task, KEY_SCRIPT, "x");
        return task;
    }
    const enum task_kind kind = form == 1 ? TASK_SET : form == 2 ? TASK_SEND : TASK_RECV;
    return add_task(maker, graph_named_op(graph, kind, "name"), kind != TASK_RECV);
}

static void add_any_task(struct maker *maker)
{
    struct graph *graph = maker->graph;
    const uint32_t form = pick(maker, 10), mixer = graph_named_op(graph, TASK_KERNEL, "mix");
    const bool calls = form < 3 && maker->index + 1 < GRAPHS, first = form == 4 || form == 5;
    uint32_t task = calls                         ? add_caller(maker)
                    : form == 3 && maker->effects ? add_effect(maker)
                    : first ? add_task(maker, graph_named_op(graph, TASK_KERNEL, "first"), 3)
                            : add_task(maker, mixer, pick(maker, 4));
    if (form == 6 && maker->effects)
        graph_add_inputs(graph, task, (uint32_t[]){graph_variable_ref(graph, "name")}, 1);
    if (pick(maker, 6) == 0)
        graph_set_ref(graph, task, pick(maker, 3) ? KEY_IF : KEY_UNLESS, any_ref(maker));
    if (task > 0 && pick(maker, 6) == 0)
        graph_add_after(graph, task, (uint32_t[]){pick(maker, task)}, 1);
    if (maker->effects && form == 7 && pick(maker, 2))
        graph_set_number(graph, task, KEY_ON, ON_FAILURE + pick(maker, 2));
    if (maker->effects && form != 6 && form != 7 && pick(maker, 8) == 0) {
        graph_each_range(graph, task, "i", 1, pick(maker, 4));
        graph_add_inputs(graph, add_task(maker, mixer, 0), &task, 1);
        maker->refs[maker->ref_count++] = task + 1;
    } else if (graph_task_kind(graph, task) != TASK_SEND) {
        maker->refs[maker->ref_count++] = task;
        if (calls)
            maker->refs[maker->ref_count++] = graph_output_ref(graph, task, 1);
        if (graph_task_kind(graph, task) == TASK_GRAD)
            maker->refs[maker->ref_count++] = graph_output_ref(graph, task, 2);
    }
}

static void add_objective(struct program *program, uint32_t callee)
{
    struct graph *graph = program_add_graph(program);
    const uint32_t params[] = {graph_add_param(graph, "a", GRAPH_NONE),
                               graph_add_param(graph, "b", GRAPH_NONE)};
    const uint32_t inner = graph_add_task(graph, graph_op(graph, TASK_CALL, MAX(callee, 1)));
    graph_add_inputs(graph, inner, params, PARAMS);
    const uint32_t mixed = graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, "mix"));
    graph_add_inputs(graph, mixed, (uint32_t[]){inner, graph_output_ref(graph, inner, 1)}, 2);
    graph_add_output(graph, "x", mixed);
}

struct plan *random_plan(struct rig *rig, uint64_t *state)
{
    struct program program = {0};
    for (uint32_t index = 0; index < GRAPHS; index++) {
        struct maker maker = {program_add_graph(&program), state, index, .ref_count = PARAMS};
        maker.effects = pick(&maker, 2);
        maker.refs[0] = graph_add_param(maker.graph, "a", GRAPH_NONE);
        maker.refs[1] = graph_add_param(maker.graph, "b", GRAPH_NONE);
        add_whim(&maker);
        if (pick(&maker, 4) == 0)
            graph_set_ref(maker.graph, WHILE_TASK, KEY_IF, any_ref(&maker));
        for (const uint32_t count = pick(&maker, MOST_TASKS - 2);
             graph_task_count(maker.graph) < count;)
            add_any_task(&maker);
        graph_add_output(maker.graph, "x", maker.refs[maker.ref_count - 1]);
        graph_add_output(maker.graph, "y", any_ref(&maker));
    }
    for (uint32_t index = 0; index < GRAPHS; index++)
        add_objective(&program, index);
    return rig_compile_program(rig, &program);
}
