/* Seeded random graphs: under every dispatcher each task runs once, and after its parents. */
#include "base/clock.h"
#include "base/mem.h"
#include "support/engine_rig.h"
#include "support/suite.h"

#undef fail /* Check's, which hides the one that kernels call */

enum {
    MOST_TASKS = 3000,
    RUNS_AT_ONCE = 6
};

struct trial {
    const struct graph *graph;
    uint64_t seed;
    uint32_t slow_one_in, failing;
    /* Plain memory, so that ThreadSanitizer checks that edges order what tasks do. */
    uint32_t runs[MOST_TASKS];
    atomic_uint violations;
};

static int probe(struct tlk_call *call)
{
    struct trial *trial = call->kernel->data;
    const struct words parents = graph_parents(trial->graph, call->task);
    for (uint32_t i = 0; i < parents.count; i++)
        trial->violations += trial->runs[parents.items[i]] != 1;
    uint64_t state = trial->seed + call->task;
    if (trial->slow_one_in && random_below(&state, trial->slow_one_in) == 0)
        for (const uint64_t end = clock_now() + 200 * MICROSECOND; clock_now() < end;) {
        }
    trial->runs[call->task]++;
    return call->task == trial->failing ? tlk_fail(call, "as planned") : TLK_OK;
}

/* Tasks are declared in shuffled order half of the time. Some graphs have a hub that very many
 * tasks follow, and a join that follows very many. */
static struct plan *random_plan(struct rig *rig, uint64_t *state, const char *kernel)
{
    struct program program = {0};
    struct graph *graph = program_add_graph(&program);
    const uint32_t count = 1 + random_below(state, random_below(state, 4) ? 60 : MOST_TASKS);
    const uint32_t op = graph_named_op(graph, TASK_KERNEL, kernel);
    uint32_t place[MOST_TASKS] = {0};
    const bool shuffled = random_below(state, 2), hubs = random_below(state, 3) == 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t other = shuffled ? random_below(state, i + 1) : i;
        place[i] = other == i ? i : place[other];
        place[other] = graph_add_task(graph, op);
    }
    const uint32_t reach = random_below(state, 2) ? count : 4, most = random_below(state, 5);
    for (uint32_t i = 1; i < count; i++) {
        for (uint32_t n = random_below(state, most + 1); n > 0; n--)
            graph_add_after(graph, place[i], &place[i - 1 - random_below(state, MIN(i, reach))], 1);
        if (hubs)
            graph_add_after(graph, place[i], place, i + 1 < count ? 1 : i);
    }
    if (random_below(state, 3) == 0) /* which takes it off the path for bare tasks */
        graph_add_output(graph, "last", place[count - 1]);
    return rig_compile_program(rig, &program);
}

static void check_trial(struct run *run, struct trial *trial, enum task_state ended)
{
    uint8_t states[MOST_TASKS];
    const uint32_t count = graph_task_count(trial->graph);
    run_states(run, 0, count, states);
    assert_quietly(trial->violations == 0);
    for (uint32_t task = 0; task < count; task++) {
        const struct words parents = graph_parents(trial->graph, task);
        enum task_state expected = task == trial->failing ? TASK_FAILED : TASK_SUCCEEDED;
        for (uint32_t i = 0; i < parents.count; i++)
            if (states[parents.items[i]] != TASK_SUCCEEDED)
                expected = TASK_SKIPPED;
        if (ended == TASK_CANCELLED && states[task] == TASK_CANCELLED) {
            assert_quietly(trial->runs[task] == 0 || task == trial->failing);
        } else {
            assert_quietly(states[task] == expected);
            assert_quietly(trial->runs[task] == (expected != TASK_SKIPPED));
        }
    }
}

static struct run *start_trial(struct rig *rig, struct plan *plan, struct trial *trial,
                               uint64_t *state)
{
    const uint32_t count = plan->units[0].task_count;
    memset(trial, 0, sizeof *trial);
    trial->graph = plan->units[0].graph;
    trial->seed = random_next(state);
    trial->slow_one_in = random_below(state, 2) ? count : 0;
    trial->failing = random_below(state, 4 * count);
    const struct run_options options = {
        .dispatch = (enum graph_dispatch)random_below(state, DISPATCH_LANES + 1),
        .strategy = random_below(state, 10) ? STRATEGY_DATAFLOW : STRATEGY_ORDERED,
        .priority = (int32_t)random_below(state, 3)};
    return rig_start_plan(rig, plan, &options);
}

static void try_graphs(uint32_t workers, bool disturb)
{
    static const char *const names[RUNS_AT_ONCE] = {"p0", "p1", "p2", "p3", "p4", "p5"};
    struct rig *rig = rig_create(workers, NULL);
    struct trial *trials = mem_array(struct trial, RUNS_AT_ONCE);
    for (int i = 0; i < RUNS_AT_ONCE; i++)
        rig_add_kernel(rig, (struct tlk_kernel){names[i], probe, .data = &trials[i]});
    uint64_t state = suite_seed() + workers;
    for (int round = 0; round < 25; round++) {
        const uint32_t count = random_below(&state, 2) ? RUNS_AT_ONCE : 1;
        struct plan *plans[RUNS_AT_ONCE];
        struct run *runs[RUNS_AT_ONCE];
        for (uint32_t i = 0; i < count; i++)
            plans[i] = random_plan(rig, &state, names[i]);
        for (int again = 0; again < 4; again++) {
            for (uint32_t i = 0; i < count; i++)
                runs[i] = start_trial(rig, plans[i], &trials[i], &state);
            for (uint32_t i = 0; disturb && i < 20; i++)
                run_pause(runs[i % count], i < 14 && random_below(&state, 2));
            if (disturb)
                run_cancel(runs[random_below(&state, count)]);
            for (uint32_t i = 0; i < count; i++) {
                check_trial(runs[i], &trials[i], rig_finish(rig, runs[i]).state);
                run_destroy(runs[i]);
            }
        }
        for (uint32_t i = 0; i < count; i++)
            plan_release(plans[i]);
    }
    rig_destroy(rig);
    free(trials);
}

START_TEST(each_task_runs_once_and_after_its_parents)
{
    try_graphs(1, false);
    try_graphs(2, false);
    try_graphs(5, false);
}
END_TEST

START_TEST(pauses_and_cancels_repeat_and_reorder_nothing)
{
    try_graphs(2, true);
    try_graphs(4, true);
}
END_TEST

START_TEST(a_long_chain_needs_no_stack_even_to_be_skipped)
{
    struct rig *rig = rig_create(2, NULL);
    for (int failing = 0; failing < 2; failing++) {
        struct program program = {0};
        struct graph *graph = program_add_graph(&program);
        const struct value_view text = view_of_bytes("x", 1);
        const uint32_t constant = graph_add_constant(graph, &text);
        uint32_t last = graph_add_task(
            graph, graph_named_op(graph, TASK_KERNEL, failing ? "fail" : "identity"));
        graph_add_inputs(graph, last, &constant, 1);
        const uint32_t op = graph_named_op(graph, TASK_KERNEL, "identity");
        for (int i = 0; i < 200000; i++, last++)
            graph_add_inputs(graph, graph_add_task(graph, op), &last, 1);
        graph_add_output(graph, "end", last);
        struct plan *plan = rig_compile_program(rig, &program);
        for (struct run_options options = {0}; options.dispatch <= DISPATCH_STEALING;
             options.dispatch++) {
            struct run *run = rig_start_plan(rig, plan, &options);
            const struct run_summary summary = rig_finish(rig, run);
            ck_assert_str_eq(rig_value(rig, run_output(run, 0)), failing ? "none" : "x");
            ck_assert_uint_eq(summary.stats.dispatches, 1);
            run_destroy(run);
        }
        plan_release(plan);
    }
    rig_destroy(rig);
}
END_TEST

SUITE(each_task_runs_once_and_after_its_parents, pauses_and_cancels_repeat_and_reorder_nothing,
      a_long_chain_needs_no_stack_even_to_be_skipped)
