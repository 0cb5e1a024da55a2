/* `grad`: its results against finite differences, and what it refuses. */
#include "base/mem.h"
#include "support/engine_rig.h"
#include "support/suite.h"

/* A function of a number and a vector that goes through a condition, a call, a bound value, a loop,
 * a sweep and a command. The first task's form is filled in. */
static const char format[] =
    "{'params': {'x': null, 'v': null}, 'graphs': {"
    "'scale': {'params': {'a': null, 'b': null},"
    "  'tasks': {'p': {'kernel': 'mul', 'in': ['a', 'b']}}, 'outputs': ['p']},"
    "'step': {'params': {'y': null, 'x': null}, 'tasks': {"
    "  'p': {'kernel': 'mul', 'in': ['y', 'x']}, 'q': {'kernel': 'div', 'in': ['x', 'y']},"
    "  'z': {'kernel': 'add', 'in': ['p', 'q'], 'retries': 1}}, 'outputs': ['z']},"
    "'f': {'params': {'x': null, 'v': null}, 'tasks': {"
    "  'small': {'kernel': 'lt', 'in': ['x', 1]}, 'side': {'run': 'x'},"
    "  'square': {'kernel': 'mul', 'in': ['x', 'x'], 'if': 'small', 'after': ['side']},"
    "  'less': {'kernel': 'sub', 'in': [5, 'x'], 'unless': 'small'},"
    "  'y': {'kernel': 'first', 'in': ['square', 'less']},"
    "  'l': {'loop': 'step', 'times': 3, 'in': ['y', 'x']},"
    "  'by': {'bind': 'scale', 'in': ['l']}, 'w': {'kernel': 'mul', 'in': ['v', 'v']},"
    "  'each': {'call': 'by', 'in': ['item'], 'each': {'item': {'from': 'w'}}},"
    "  'sum': {'kernel': 'total', 'in': ['each']}}, 'outputs': ['sum']}},"
    "'tasks': {'g': {'%s': 'f', 'in': ['x', 'v']}}, 'outputs': ['g'%s]}";

static int total(struct tlk_call *call)
{
    double sum = 0;
    for (uint64_t i = 0; i < tlk_count(&call->in[0]); i++)
        sum += tlk_number(&call->in[0], i);
    return tlk_return_f64(call, 0, sum);
}

static int total_gradient(struct tlk_call *call)
{
    for (uint64_t i = 0; i < tlk_count(&call->in[0]); i++)
        ((double *)call->out[0].data)[i] += tlk_number(&call->seeds[0], 0);
    return TLK_OK;
}

static struct rig *create_rig(void)
{
    struct rig *rig = rig_create(3, NULL);
    rig_add_kernel(rig, (struct tlk_kernel){"total", total, 1, 1, 1, .gradient = total_gradient});
    rig_add_kernel(rig, (struct tlk_kernel){"ruleless", total, 1, 1, .outputs = 1});
    return rig;
}

enum {
    INPUTS = 4 /* x, and the vector's three */
};

/* Gives the function's value, and then whatever gradients the plan has. */
static void evaluate(struct rig *rig, struct plan *plan, const double inputs[INPUTS],
                     struct run_options options, double results[1 + INPUTS])
{
    struct value params[2] = {value_f64(inputs[0])};
    const struct value_view vector = {VALUE_F64, 1, &(uint64_t){3}, inputs + 1, 3 * sizeof(double)};
    assert_quietly(value_from_view(&params[1], &vector, NULL));
    options.params = params;
    struct run *run = rig_start_plan(rig, plan, &options);
    const struct run_summary summary = rig_finish(rig, run);
    if (summary.cause.path)
        ck_abort_msg("%s: %s", summary.cause.path, summary.cause.message);
    for (uint32_t i = 0; i < plan->units[0].output_count; i++) {
        const struct value output = run_output(run, i);
        const struct value_view view = value_view_of(&output);
        assert_quietly(view_count(&view) == (i < 2 ? 1 : 3));
        memcpy(results + i, view.data, view.size);
    }
    run_destroy(run);
    value_release(&params[1]);
}

static struct plan *compile(struct rig *rig, const char *kind, const char *outputs)
{
    char *graph = mem_printf(format, kind, outputs);
    struct plan *plan = rig_compile(rig, graph);
    free(graph);
    return plan;
}

START_TEST(gradients_match_finite_differences_and_are_the_same_under_every_dispatcher)
{
    struct rig *rig = create_rig();
    struct plan *call = compile(rig, "call", ""), *grad = compile(rig, "grad", ", 'g:1', 'g:2'");
    const struct run_options plain = {0};
    uint64_t state = suite_seed();
    for (int trial = 0; trial < 20; trial++) {
        double inputs[INPUTS], results[1 + INPUTS], above[1 + INPUTS], below[1 + INPUTS];
        for (int i = 0; i < INPUTS; i++)
            inputs[i] = 0.55 + 0.1 * random_below(&state, 10);
        evaluate(rig, grad, inputs, plain, results);
        for (int i = 0; i < INPUTS; i++) {
            double moved[INPUTS];
            memcpy(moved, inputs, sizeof moved);
            moved[i] += 1e-6;
            evaluate(rig, call, moved, plain, above);
            moved[i] -= 2e-6;
            evaluate(rig, call, moved, plain, below);
            ck_assert_double_eq_tol(results[1 + i], (above[0] - below[0]) / 2e-6, 1e-5);
        }
        ck_assert_double_eq_tol(results[0], above[0], 1e-3);
        for (int kind = 1; kind <= 5; kind++) {
            const struct run_options options = {.dispatch = (enum graph_dispatch)(kind % 4),
                                                .strategy = kind == 4,
                                                .recorded = kind >= 4,
                                                .trace = kind == 5};
            evaluate(rig, grad, inputs, options, above);
            ck_assert_mem_eq(above, results, sizeof results);
        }
    }
    plan_release(call);
    plan_release(grad);
    rig_destroy(rig);
}
END_TEST

START_TEST(what_has_no_gradient_is_zero_or_is_named)
{
    struct rig *rig = create_rig();
    const char *const cases[][3] = {
        {"{'kernel': 'mul', 'in': ['a', 'a']}", "3.0, [1.0, 2.0]", "9.0 6.0 [0.0, 0.0]"},
        {"{'kernel': 'ruleless', 'in': [2.0]}", "3.0, 1.0", "2.0 0.0 0.0"},
        {"{'kernel': 'ruleless', 'in': ['a']}", "3.0, 1.0",
         "g: the gradient of \"y\": the kernel \"ruleless\" has no gradient rule"},
        {"{'kernel': 'mul', 'in': ['a', 'b']}", "3, 1.0", "g: its input 0 is i64"},
        {"{'kernel': 'mul', 'in': ['a', 'b']}", "3.0, [1.0, 2.0]", "must be one number"},
        {"{'grad': 'id', 'in': ['a']}", "3.0, 1.0", "g/y: \"grad\" has no gradient rule"},
        {"{'kernel': 'parse', 'in': [{'text': 'x'}]}", "3.0, 1.0", "g/y: "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *graph = mem_printf(
            "{'graphs': {'id': {'params': {'a': null}, 'tasks': {}, 'outputs': ['a']},"
            "'f': {'params': {'a': null, 'b': null}, 'tasks': {'y': %s}, 'outputs': ['y']}},"
            "'tasks': {'g': {'grad': 'f', 'in': [%s]}}, 'outputs': ['g', 'g:1', 'g:2']}",
            cases[i][0], cases[i][1]);
        rig_result(rig, graph, NULL);
        assert_contains(rig->text.data, cases[i][2]);
        free(graph);
    }
    rig_destroy(rig);
}
END_TEST

SUITE(gradients_match_finite_differences_and_are_the_same_under_every_dispatcher,
      what_has_no_gradient_is_zero_or_is_named)
