#include "support/interpreter.h"

#include "base/mem.h"
#include "support/suite.h"

#include <inttypes.h>
#include <stdio.h>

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
            sum.by[k] += (task == GRAPH_NONE ? 1 : world_slope(task, i)) *
                         interpreter->tangents.items[inputs[i].origin - 1].by[k];
    return sum.by[0] + sum.by[1] > 0 ? add_tangent(interpreter, sum) : 0;
}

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
        from_digit(world_touch(&scope->interpreter->outside, path, inputs, count));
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
        return success(value_i64(world_whim(path, &inputs[0].as, sizeof(double))));
    for (uint32_t i = 0; strcmp(name, "first") == 0; i++)
        if (!is_left_out(scope, refs.items[i]))
            return success(inputs[i]);
    struct result result = from_digit(world_digit(world_fold_values(task, inputs, refs.count)));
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
            outside ? value_f64((double)world_touch(&scope->interpreter->outside, lookup, NULL, 0))
                    : value_of(scope, refs.items[i]);
        if (outside && inputs[i].as.f64 < 0)
            return (struct result){.state = TASK_FAILED};
    }
    const struct graph_attribute *each = attributes_find(rows, KEY_EACH_RANGE);
    const struct result result =
        each ? sweep(scope, task, path, inputs, each->number) : run_once(scope, task, path, inputs);
    return result.state == TASK_SUCCEEDED ? result : (struct result){.state = result.state};
}

struct result interpret(struct scope *scope)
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
