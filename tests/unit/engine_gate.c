/* What holds a run's tasks back: pauses, order, steps and dry runs. */
#include "support/engine_rig.h"
#include "support/suite.h"

START_TEST(a_pause_starts_nothing_new)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run =
        rig_start(rig,
                  "{'tasks': {'a': {'run': 'x'}, 'k': {'kernel': 'noop', 'after': ['a']},"
                  "'b': {'run': 'x', 'after': ['a']}}}",
                  NULL);
    struct effect *effect = rig_expect(rig, "a");
    ck_assert_int_eq(rig_hold(run, "b"), HOLD_DEPENDENCIES);
    run_pause(run, true);
    rig_succeed(effect, NULL);
    ck_assert_str_eq(rig_states(rig, run), "a=succeeded k=ready b=ready");
    ck_assert_int_eq(rig_hold(run, "b"), HOLD_PAUSE);
    run_pause(run, false);
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
    run_destroy(run);

    EACH_DISPATCH(options)
    {
        options.paused = true;
        run = rig_start(rig, "{'tasks': {'a': {'kernel': 'noop'}}}", &options);
        ck_assert_int_eq(rig_hold(run, "a"), HOLD_PAUSE);
        run_cancel(run);
        ck_assert_int_eq(rig_finish(rig, run).state, TASK_CANCELLED);
        run_destroy(run);
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(ordered_runs_one_task_at_a_time_but_a_channel_gives_up_the_turn)
{
    struct rig *rig = rig_create(4, NULL);
    struct run *run = rig_start(
        rig,
        "{'strategy': 'ordered', 'graphs': {'g': {'tasks': {'x': {'run': 'x'}, 'y': {'run': "
        "'x'}}}},"
        "'tasks': {'r': {'recv': 'c'}, 'a': {'run': 'x', 'after': ['b']}, 'b': {'call': 'g'},"
        "'c': {'run': 'x', 'each': {'i': [1, 2]}}}}",
        NULL);
    struct effect *receiver = rig_expect(rig, "r");
    const char *const order[] = {"b/x", "b/y", "a", "c[0]", "c[1]"};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        struct effect *effect = rig_expect(rig, order[i]);
        test_pool_await_idle(rig->pool.pool);
        ck_assert(!engine_next(rig->engine, &(struct message){0}));
        rig_answer(rig, effect);
    }
    rig_succeed(receiver, "v");
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(each_step_starts_one_task)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run =
        rig_start(rig,
                  "{'strategy': 'step', 'tasks': {'a': {'kernel': 'noop'},"
                  "'b': {'kernel': 'lt', 'in': [2, 1]}, 'c': {'kernel': 'noop', 'if': 'b'}}}",
                  NULL);
    await_condition(rig_state(run, "a") == TASK_READY);
    ck_assert_int_eq(rig_hold(run, "a"), HOLD_STEP);
    ck_assert(run_step(run));
    await_condition(rig_state(run, "b") == TASK_READY);
    ck_assert_str_eq(rig_states(rig, run), "a=succeeded b=ready c=waiting");
    ck_assert(run_step(run));
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(a_dry_run_launches_nothing_or_leaves_out_the_named_kernels)
{
    struct rig *rig = rig_create(2, NULL);
    const char *graph = "{'tasks': {'f': {'kernel': 'fail', 'in': [{'text': 'x'}]},"
                        "'a': {'kernel': 'add', 'in': [1, 2], 'after': ['f']}, 'r': {'run': 'x'},"
                        "'m': {'kernel': 'mul', 'in': ['a', 2]},"
                        "'s': {'kernel': 'sub', 'in': ['m', 1]}}, 'outputs': ['a', 's']}";
    ck_assert_str_eq(rig_result(rig, graph, &(struct run_options){.dry_run = true}), "none none");
    /* A command is handed out all the same, for the owner to judge. */
    ck_assert_str_eq(buffer_text(&rig->log), "r ");
    buffer_truncate(&rig->log, 0);
    ck_assert_str_eq(
        rig_result(rig, graph, &(struct run_options){.dry_run = true, .dry_kernels = "fail,mul"}),
        "3 none");
    ck_assert_str_eq(buffer_text(&rig->log), "r ");
    rig_destroy(rig);
}
END_TEST

SUITE(a_pause_starts_nothing_new, ordered_runs_one_task_at_a_time_but_a_channel_gives_up_the_turn,
      each_step_starts_one_task, a_dry_run_launches_nothing_or_leaves_out_the_named_kernels)
