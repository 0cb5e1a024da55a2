/* Random programs of every kind of task give the same results as a small interpreter, under each
 * dispatcher and strategy. Both sides answer effects with a function of their path and inputs.
 * Values are small whole f64 numbers, so that gradients are exact in any order of summing. */
#include <inttypes.h>
#include <stdio.h>

#include "base/mem.h"
#include "kernels/invoke.h"
#include "support/engine_rig.h"
#include "support/suite.h"

#undef fail /* Check's, which hides the one that kernels call */

enum {
    GRAPHS = 4,
    PARAMS = 2,
    MOST_TASKS = 13,
    WHILE_TASK = 0, /* of each graph */
    LEFT_OUT = TASK_STATE_COUNT
};

/* ---- What both sides share: two kernels, and the outside ---- */

static uint64_t fold(uint64_t hash, const void *data, size_t size)
{
    return size ? hash_bytes(data, size, hash) : hash;
}

/* A number from 0 to 2, or -1 for a failure. */
static int64_t digit_of(uint64_t hash)
{
    return hash % 61 == 0 ? -1 : (int64_t)((hash >> 8) % 3);
}

static int mix(struct tlk_call *call)
{
    uint64_t hash = call->task;
    for (uint32_t i = 0; i < call->in_count; i++)
        hash = fold(hash, call->in[i].data, call->in[i].size);
    return digit_of(hash) < 0 ? tlk_fail(call, "unlucky")
                              : tlk_return_f64(call, 0, (double)digit_of(hash));
}

/* What `mix` claims as its derivative by each element of an input. */
static double slope(uint32_t task, uint32_t input)
{
    return 1 + (task + input) % 2;
}

static int mix_gradient(struct tlk_call *call)
{
    for (uint32_t i = 0; i < call->in_count; i++)
        for (uint64_t k = 0; call->out[i].data && k < tlk_count(&call->out[i]); k++)
            ((double *)call->out[i].data)[k] += slope(call->task, i) * tlk_number(call->seeds, 0);
    return TLK_OK;
}

static int64_t whim_at(const char *path, const void *input, size_t size)
{
    return (int64_t)((fold(hash_bytes(path, strlen(path), 0), input, size) >> 8) % 3);
}

/* An integer from 0 to 2. It differs with the task's path, so every `while` on it ends. */
static int whim(struct tlk_call *call)
{
    char path[200];
    kernel_name_task(container_of(call, struct kernel_call, base), path, sizeof path);
    return tlk_return_i64(call, 0, whim_at(path, call->in[0].data, call->in[0].size));
}

static struct rig *create_rig(void)
{
    struct rig *rig = rig_create(3, NULL);
    rig_add_kernel(rig, (struct tlk_kernel){"mix", mix, 0, TLK_ANY, 1, .gradient = mix_gradient});
    rig_add_kernel(rig, (struct tlk_kernel){"whim", whim, 1, 1, .outputs = 1});
    return rig;
}

static uint64_t fold_values(uint64_t hash, const struct value *values, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        const struct value_view view = value_view_of(&values[i]);
        hash = fold(hash, view.data, view.size);
    }
    return hash;
}

/* Adds the effect to a sum that doesn't depend on the order. */
static int64_t touch_outside(uint64_t *sum, const char *path, const struct value *inputs,
                             uint32_t count)
{
    const uint64_t hash = fold_values(hash_bytes(path, strlen(path), 0), inputs, count);
    *sum += hash;
    return digit_of(hash);
}

static void answer(struct rig *rig, struct effect *effect)
{
    struct effect_result result = {.state = TASK_SUCCEEDED};
    struct value value;
    if (effect->kind != EFFECT_RESTORE && effect->kind != EFFECT_CHECKPOINT) {
        value = value_f64(
            (double)touch_outside(rig->data, effect->path, effect->inputs, effect->input_count));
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

static struct plan *random_plan(struct rig *rig, uint64_t *state)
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

/* ---- The interpreter ---- */

/* A bound value is its subgraph and then its one argument. Nothing is freed before the end. */
struct result {
    int state;
    struct value values[1 + PARAMS];
    bool again; /* a graph's WHILE_TASK was true */
};

/* Gradients are found forwards, unlike the engine's: a value's `origin`, less one, is the place of
 * its derivatives by the inputs of the `grad` that it is in. A stack has the sum of its parts'. */
struct tangent {
    double by[PARAMS];
};

struct interpreter {
    const struct program *program;
    uint64_t outside;
    VEC(struct value) made;
    VEC(struct tangent) tangents;
    bool inexact; /* a derivative grew too large for its sum to be the same in every order */
    int whiles, gradients; /* that went round again, and that were not zero */
};

struct scope {
    struct interpreter *interpreter;
    const struct graph *graph;
    const char *prefix;
    const struct value *params;
    bool *closed; /* of the nearest loop's pass, or NULL */
    struct result tasks[MOST_TASKS];
};

static struct value value_of(const struct scope *scope, uint32_t ref)
{
    if (ref_tag(ref) == REF_PARAM)
        return scope->params[ref_index(ref)];
    if (ref_tag(ref) == REF_CONSTANT)
        return value_f64(*(const double *)graph_constant(scope->graph, ref).data);
    const uint32_t task = graph_ref_task(scope->graph, ref);
    return scope->tasks[task].values[task == ref ? 0 : graph_link(scope->graph, ref)->output];
}

static bool is_left_out(const struct scope *scope, uint32_t ref)
{
    const uint32_t task = graph_ref_task(scope->graph, ref);
    return task != GRAPH_NONE && scope->tasks[task].state == LEFT_OUT;
}

static uint32_t add_tangent(struct interpreter *interpreter, struct tangent tangent)
{
    interpreter->inexact |= tangent.by[0] + tangent.by[1] > 0x1p50;
    mem_check(vec_push(&interpreter->tangents, tangent));
    return (uint32_t)interpreter->tangents.count;
}

/* The origin of what `mix` makes of the inputs as this task, or with GRAPH_NONE, of their stack. */
static uint32_t derive(struct interpreter *interpreter, uint32_t task, const struct value *inputs,
                       uint32_t count)
{
    struct tangent sum = {0};
    for (uint32_t i = 0; i < count; i++)
        for (int k = 0; inputs[i].origin && k < PARAMS; k++)
            sum.by[k] += (task == GRAPH_NONE ? 1 : slope(task, i)) *
                         interpreter->tangents.items[inputs[i].origin - 1].by[k];
    return sum.by[0] + sum.by[1] > 0 ? add_tangent(interpreter, sum) : 0;
}

static struct result interpret(struct scope *scope);

static struct result call(const struct scope *outer, uint32_t graph, const char *path,
                          const struct value *params, bool *closed)
{
    char prefix[200];
    snprintf(prefix, sizeof prefix, "%s/", path);
    struct scope scope = {outer->interpreter, program_graph(outer->interpreter->program, graph),
                          prefix, params, .closed = closed};
    return interpret(&scope);
}

static struct result loop(const struct scope *scope, uint32_t graph, const char *path,
                          const struct value *inputs, uint32_t control)
{
    const int64_t times = control == GRAPH_NONE ? INT64_MAX : value_of(scope, control).as.i64;
    struct result carried = {.state = TASK_SUCCEEDED, .values = {inputs[0], inputs[1]}};
    for (int64_t pass = 0; pass < times && carried.state == TASK_SUCCEEDED; pass++) {
        char pass_path[200];
        snprintf(pass_path, sizeof pass_path, "%s[%" PRId64 "]", path, pass);
        bool closed = false;
        const struct result next = call(scope, graph, pass_path, carried.values, &closed);
        if (closed && next.state != TASK_FAILED)
            break;
        carried = next;
        if (control == GRAPH_NONE && !next.again)
            break;
        scope->interpreter->whiles += control == GRAPH_NONE;
    }
    return carried;
}

static struct result gradient(const struct scope *scope, uint32_t graph, const char *path,
                              const struct value *inputs)
{
    struct interpreter *interpreter = scope->interpreter;
    struct value params[PARAMS];
    for (int k = 0; k < PARAMS; k++) {
        if (inputs[k].origin)
            return (struct result){.state = TASK_FAILED}; /* there are no second derivatives */
        params[k] = inputs[k];
        params[k].origin = add_tangent(interpreter, (struct tangent){{k == 0, k == 1}});
    }
    struct result result = call(scope, graph, path, params, scope->closed);
    const uint32_t origin = result.values[0].origin;
    for (int k = 0; k < PARAMS; k++)
        result.values[1 + k] =
            value_f64(origin ? interpreter->tangents.items[origin - 1].by[k] : 0);
    interpreter->gradients += origin && result.state == TASK_SUCCEEDED;
    result.values[0].origin = 0;
    return result;
}

static struct result success(struct value value)
{
    return (struct result){.state = TASK_SUCCEEDED, .values = {value}};
}

static struct result from_digit(int64_t digit)
{
    return digit < 0 ? (struct result){.state = TASK_FAILED} : success(value_f64((double)digit));
}

static struct result run_effect(struct scope *scope, enum task_kind kind, const char *path,
                                const struct value *inputs, uint32_t count)
{
    struct result result =
        from_digit(touch_outside(&scope->interpreter->outside, path, inputs, count));
    if (kind == TASK_SET || kind == TASK_SEND)
        result.values[0] = kind == TASK_SET ? inputs[0] : (struct value){0};
    if (kind == TASK_RECV && result.state == TASK_FAILED && scope->closed) {
        *scope->closed = true;
        result.state = LEFT_OUT;
    }
    return result;
}

static struct result run_kernel(struct scope *scope, uint32_t task, const char *path,
                                const struct value *inputs)
{
    const char *name = graph_text(scope->graph, graph_task_op(scope->graph, task).argument);
    const struct words refs = graph_inputs(scope->graph, task);
    if (strcmp(name, "whim") == 0)
        return success(value_i64(whim_at(path, &inputs[0].as, sizeof(double))));
    for (uint32_t i = 0; strcmp(name, "first") == 0; i++)
        if (!is_left_out(scope, refs.items[i]))
            return success(inputs[i]);
    struct result result = from_digit(digit_of(fold_values(task, inputs, refs.count)));
    result.values[0].origin = derive(scope->interpreter, task, inputs, refs.count);
    return result;
}

static struct result run_once(struct scope *scope, uint32_t task, const char *path,
                              const struct value *inputs)
{
    const struct graph_op op = graph_task_op(scope->graph, task);
    const struct words refs = graph_inputs(scope->graph, task);
    const struct attributes rows = graph_attributes(scope->graph, task);
    if (op.kind == TASK_KERNEL)
        return run_kernel(scope, task, path, inputs);
    if (op.kind == TASK_GRAD)
        return gradient(scope, op.argument, path, inputs);
    if (op.kind == TASK_BIND)
        return (struct result){.state = TASK_SUCCEEDED,
                               .values = {value_i64(op.argument), inputs[0]}};
    if (op.kind == TASK_LOOP)
        return loop(scope, op.argument, path, inputs, attributes_ref(rows, KEY_TIMES));
    if (op.kind == TASK_SWITCH) {
        const struct graph_attribute *selector = attributes_find(rows, KEY_SELECTOR);
        const uint64_t graph = selector[1 + value_of(scope, selector->ref).as.i64].number;
        return call(scope, (uint32_t)graph, path, inputs, scope->closed);
    }
    if (op.kind != TASK_CALL)
        return run_effect(scope, op.kind, path, inputs, refs.count);
    if (op.argument)
        return call(scope, op.argument, path, inputs, scope->closed);
    const struct value *bound = scope->tasks[attributes_ref(rows, KEY_CALLEE)].values;
    return call(scope, (uint32_t)bound[0].as.i64, path, (struct value[]){bound[1], inputs[0]},
                scope->closed);
}

static struct result sweep(struct scope *scope, uint32_t task, const char *path,
                           const struct value *inputs, uint64_t count)
{
    struct value parts[3] = {0};
    uint64_t failed = 0, left_out = 0;
    for (uint64_t i = 0; i < count; i++) {
        char instance[200];
        snprintf(instance, sizeof instance, "%s[%" PRIu64 "]", path, i);
        const struct result result = run_once(scope, task, instance, inputs);
        failed += result.state == TASK_FAILED;
        left_out += result.state == LEFT_OUT;
        if (result.state == TASK_SUCCEEDED)
            parts[i] = result.values[0];
    }
    struct result result = {.state = failed                       ? TASK_FAILED
                                     : count && left_out == count ? LEFT_OUT
                                                                  : TASK_SUCCEEDED};
    assert_quietly(value_join(result.values, parts, count, NULL));
    result.values[0].origin = derive(scope->interpreter, GRAPH_NONE, parts, (uint32_t)count);
    mem_check(vec_push(&scope->interpreter->made, result.values[0]));
    return result;
}

static int verdict(const struct scope *scope, uint32_t task, struct attributes rows)
{
    const struct graph *graph = scope->graph;
    const struct words parents = graph_parents(graph, task), inputs = graph_inputs(graph, task);
    const struct words after = graph_after(graph, task);
    const uint32_t when = attributes_ref(rows, KEY_IF), unless = attributes_ref(rows, KEY_UNLESS);
    bool failed = false, left_out = false;
    for (uint32_t i = 0; i < parents.count; i++) {
        const int state = scope->tasks[parents.items[i]].state;
        failed |= state == TASK_FAILED || state == TASK_SKIPPED;
        left_out |= state == LEFT_OUT;
    }
    const struct graph_op op = graph_task_op(graph, task);
    if (op.kind == TASK_KERNEL && strcmp(graph_text(graph, op.argument), "first") == 0) {
        left_out = true;
        for (uint32_t i = 0; i < inputs.count; i++)
            left_out &= is_left_out(scope, inputs.items[i]);
        left_out |= after.count && is_left_out(scope, after.items[0]);
    }
    const uint64_t on = attributes_number(rows, KEY_ON, ON_SUCCESS);
    if (on == ON_SUCCESS && (failed || left_out))
        return failed ? TASK_SKIPPED : LEFT_OUT;
    const uint32_t condition = MIN(when, unless);
    const struct value truth = condition == GRAPH_NONE ? value_i64(1) : value_of(scope, condition);
    const bool holds = truth.type != VALUE_NONE && (truth.as.i64 != 0) == (unless == GRAPH_NONE);
    return holds && (on != ON_FAILURE || failed) ? TASK_RUNNING : LEFT_OUT;
}

static struct result run_task(struct scope *scope, uint32_t task)
{
    const struct attributes rows = graph_attributes(scope->graph, task);
    const int state = verdict(scope, task, rows);
    if (state != TASK_RUNNING)
        return (struct result){.state = state};
    char path[200], lookup[200];
    snprintf(path, sizeof path, "%s#%u", scope->prefix, task);
    struct value inputs[4];
    const struct words refs = graph_inputs(scope->graph, task);
    for (uint32_t i = 0; i < refs.count; i++) {
        snprintf(lookup, sizeof lookup, "%s:%u", path, i);
        const bool outside = ref_tag(refs.items[i]) == REF_VARIABLE;
        inputs[i] =
            outside
                ? value_f64((double)touch_outside(&scope->interpreter->outside, lookup, NULL, 0))
                : value_of(scope, refs.items[i]);
        if (outside && inputs[i].as.f64 < 0)
            return (struct result){.state = TASK_FAILED};
    }
    const struct graph_attribute *each = attributes_find(rows, KEY_EACH_RANGE);
    const struct result result =
        each ? sweep(scope, task, path, inputs, each->number) : run_once(scope, task, path, inputs);
    return result.state == TASK_SUCCEEDED ? result : (struct result){.state = result.state};
}

static struct result interpret(struct scope *scope)
{
    struct result result = {.state = TASK_SUCCEEDED};
    bool failed = false;
    for (uint32_t task = 0; task < graph_task_count(scope->graph); task++) {
        scope->tasks[task] = run_task(scope, task);
        failed |= scope->tasks[task].state == TASK_FAILED;
    }
    result.again = scope->tasks[WHILE_TASK].values[0].as.i64 != 0;
    for (uint32_t i = 0; i < scope->graph->outputs.count; i++) {
        const uint32_t ref = scope->graph->outputs.items[i].ref;
        result.values[i] = value_of(scope, ref);
        result.state = failed ? TASK_FAILED : is_left_out(scope, ref) ? LEFT_OUT : result.state;
    }
    return result;
}

/* ---- Comparing ---- */

static void compare(struct rig *rig, struct plan *plan, const struct scope *expected,
                    const struct result *result, const struct run_options *options)
{
    uint64_t outside = 0;
    rig->data = &outside;
    buffer_clear(&rig->log);
    struct run *run = rig_start_plan(rig, plan, options);
    const bool failed = rig_finish(rig, run).state == TASK_FAILED;
    uint8_t states[MOST_TASKS];
    run_states(run, 0, run_task_count(run), states);
    for (uint32_t task = 0; task < run_task_count(run); task++)
        assert_quietly(states[task] == MIN(expected->tasks[task].state, TASK_SKIPPED));
    for (uint32_t i = 0; i < 2; i++) {
        const struct value output = run_output(run, i);
        assert_quietly(output.type == result->values[i].type &&
                       output.as.i64 == result->values[i].as.i64);
    }
    assert_quietly(failed == (result->state == TASK_FAILED));
    assert_quietly(outside == expected->interpreter->outside);
    run_destroy(run);
}

START_TEST(random_programs_give_what_the_interpreter_does)
{
    struct rig *rig = create_rig();
    rig->answer = answer;
    uint64_t state = suite_seed();
    int outcomes[LEFT_OUT + 1] = {0}, whiles = 0, gradients = 0;
    for (int trial = 0; trial < 400; trial++) {
        struct plan *plan = random_plan(rig, &state);
        const struct value params[] = {value_f64(random_below(&state, 3)), value_f64(2)};
        struct interpreter interpreter = {.program = &plan->program};
        struct scope scope = {&interpreter, plan->units[0].graph, "", .params = params};
        const struct result result = interpret(&scope);
        outcomes[result.state]++;
        whiles += interpreter.whiles;
        gradients += interpreter.gradients;
        for (int kind = 0; kind <= 4 && !interpreter.inexact; kind++)
            compare(rig, plan, &scope, &result,
                    &(struct run_options){.params = params,
                                          .dispatch = (enum graph_dispatch)(kind % 4),
                                          .strategy = kind == 4,
                                          .recorded = (trial + kind) % 3 == 0,
                                          .trace = (trial + kind) % 7 == 0});
        value_release_all(interpreter.made.items, interpreter.made.count);
        vec_fini(&interpreter.made);
        vec_fini(&interpreter.tangents);
        plan_release(plan);
    }
    ck_assert(outcomes[TASK_SUCCEEDED] > 100 && outcomes[TASK_FAILED] && outcomes[LEFT_OUT]);
    ck_assert(whiles > 50 && gradients > 50);
    rig_destroy(rig);
}
END_TEST

static void answer_and_disturb(struct rig *rig, struct effect *effect)
{
    struct run *run = effect->run;
    const uint32_t disturbance = random_below(rig->data, 12);
    run_pause(run, disturbance < 4);
    if (disturbance % 6 == 0)
        run_cancel(run);
    answer(rig, effect);
    run_pause(run, false);
}

START_TEST(random_programs_end_whole_however_they_are_stopped)
{
    struct rig *rig = create_rig();
    uint64_t state = suite_seed();
    rig->answer = answer_and_disturb;
    rig->data = &state;
    for (int trial = 0; trial < 1000; trial++) {
        struct plan *plan = random_plan(rig, &state);
        const struct value params[] = {value_f64(1), value_f64(2)};
        const struct run_options options = {.params = params,
                                            .dispatch = (enum graph_dispatch)(trial % 4),
                                            .strategy = trial % 5 == 0,
                                            .fail_fast = trial % 3 == 0,
                                            .recorded = trial % 7 < 3,
                                            .dry_run = trial % 11 == 0};
        struct run *run = rig_start_plan(rig, plan, &options);
        rig_finish(rig, run);
        uint64_t counts[TASK_STATE_COUNT];
        run_count(run, counts);
        assert_quietly(counts[TASK_WAITING] + counts[TASK_READY] + counts[TASK_RUNNING] == 0);
        run_destroy(run);
        plan_release(plan);
    }
    rig_destroy(rig);
}
END_TEST

SUITE(random_programs_give_what_the_interpreter_does,
      random_programs_end_whole_however_they_are_stopped)
