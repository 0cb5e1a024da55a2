/* Runs: values, failure, cancellation and effects. */
#include "base/mem.h"
#include "support/engine_rig.h"
#include "support/suite.h"

#undef fail /* Check's, which hides the one that kernels call */

START_TEST(values_flow_along_edges)
{
    struct rig *rig = rig_create(2, NULL);
    EACH_DISPATCH(options)
    {
        ck_assert_str_eq(
            rig_result(rig,
                       "{'params': {'x': 4}, 'tasks': {"
                       "'c': {'kernel': 'mul', 'in': ['a', 'b']},"
                       "'a': {'kernel': 'add', 'in': ['x', 1]},"
                       "'b': {'kernel': 'parse', 'in': ['t']},"
                       "'t': {'kernel': 'concat', 'in': [{'text': '1'}, {'text': '2'}]}"
                       "}, 'outputs': ['c', 't', 'x']}",
                       &options),
            "60 12 4");
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(parameters_replace_defaults_and_required_ones_are_checked)
{
    struct rig *rig = rig_create(1, NULL);
    const char *graph = "{'params': {'a': null, 'b': 2},"
                        "'tasks': {'d': {'kernel': 'sub', 'in': ['a', 'b']}}, 'outputs': ['d']}";
    const struct value params[] = {value_i64(10), {.type = VALUE_NONE}};
    ck_assert_str_eq(rig_result(rig, graph, &(struct run_options){.params = params}), "8");
    struct error error;
    struct plan *plan = rig_compile(rig, graph);
    assert_fails(run_create(rig->engine, plan, &(struct run_options){0}, &error),
                 "\"a\" needs a value");
    plan_release(plan);
    rig_destroy(rig);
}
END_TEST

START_TEST(a_tiny_plan_ends_on_the_calling_thread_and_others_do_not)
{
    struct rig *rig = rig_create(1, NULL);
    struct plan *plan = rig_compile(rig, "{'tasks': {'a': {'kernel': 'add', 'in': [1, 2]},"
                                         "'b': {'kernel': 'noop', 'after': ['a']}}}");
    struct run *run = run_create(rig->engine, plan, &(struct run_options){0}, NULL);
    ck_assert(run_start(run));
    ck_assert_uint_eq(pool_worker_status(rig->pool.pool, 0).tasks, 0);
    run_destroy(run);
    plan_release(plan);

    rig_result(rig, "{'tasks': {'a': {'kernel': 'spin', 'in': [1]}}}", NULL);
    await_condition(pool_worker_status(rig->pool.pool, 0).tasks > 0);
    rig_destroy(rig);
}
END_TEST

START_TEST(an_empty_graph_succeeds)
{
    struct rig *rig = rig_create(1, NULL);
    EACH_DISPATCH(options)
    {
        struct run *run = rig_start(rig, "{'tasks': {}}", &options);
        ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
        run_destroy(run);
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(a_failure_skips_its_dependents_and_the_plan_runs_again)
{
    struct rig *rig = rig_create(2, NULL);
    struct plan *plan = rig_compile(
        rig, "{'tasks': {'bad': {'kernel': 'fail', 'in': [{'text': 'boom'}]},"
             "'next': {'kernel': 'noop', 'after': ['bad']},"
             "'last': {'kernel': 'identity', 'in': [1], 'after': ['next', 'other']},"
             "'other': {'kernel': 'add', 'in': [1, 1]}}, 'outputs': ['last', 'other']}");
    EACH_DISPATCH(options)
    {
        struct run *run = rig_start_plan(rig, plan, &options);
        const struct run_summary summary = rig_finish(rig, run);
        ck_assert_int_eq(summary.state, TASK_FAILED);
        ck_assert_str_eq(summary.cause.path, "bad");
        assert_contains(summary.cause.message, "boom");
        ck_assert_str_eq(rig_states(rig, run),
                         "bad=failed next=skipped last=skipped other=succeeded");
        ck_assert_str_eq(run_output_cause(run, 0).path, "bad");
        ck_assert_ptr_null(run_output_cause(run, 1).path);
        run_destroy(run);
    }
    plan_release(plan);
    rig_destroy(rig);
}
END_TEST

START_TEST(a_command_gets_its_bindings_and_gives_its_output)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run = rig_start(rig,
                                "{'params': {'p': 7}, 'tasks': {'a': {'run': 'x'},"
                                "'b': {'run': 'y', 'stdin': 'a'}}}",
                                NULL);
    struct effect *effect = rig_expect(rig, "a");
    ck_assert(effect->wants_value);
    ck_assert_uint_eq(effect->binding_count, 1);
    ck_assert_str_eq(effect->bindings[0].name, "p");
    ck_assert_str_eq(rig_value(rig, effect->bindings[0].value), "7");
    ck_assert_str_eq(rig_states(rig, run), "a=ready b=waiting");
    effect_started(effect);
    ck_assert_str_eq(rig_states(rig, run), "a=running b=waiting");
    rig_succeed(effect, "hello");

    effect = rig_expect(rig, "b");
    ck_assert(!effect->wants_value);
    ck_assert_str_eq(rig_value(rig, *effect_value(effect, 0)), "hello");
    rig_succeed(effect, NULL);
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

static const char *const handlers = "{'tasks': {'work': {'run': 'x'},"
                                    "'then': {'run': 'x', 'after': ['work']},"
                                    "'alert': {'run': 'x', 'after': ['then'], 'on': 'failure'},"
                                    "'tidy': {'run': 'x', 'after': ['alert'], 'on': 'always'}}}";

START_TEST(failure_and_always_tasks_run_when_they_should)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run = rig_start(rig, handlers, NULL);
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
    ck_assert_str_eq(rig_states(rig, run),
                     "work=succeeded then=succeeded alert=skipped tidy=succeeded");
    run_destroy(run);

    for (int fast = 0; fast < 2; fast++) {
        run = rig_start(rig, handlers, &(struct run_options){.fail_fast = fast});
        rig_fail(rig_expect(rig, "work"), "no");
        ck_assert_int_eq(rig_finish(rig, run).state, TASK_FAILED);
        ck_assert_str_eq(rig_states(rig, run),
                         "work=failed then=skipped alert=succeeded tidy=succeeded");
        run_destroy(run);
    }
    rig_destroy(rig);
}
END_TEST

static void expect_cancel(struct rig *rig, struct effect *effect)
{
    const struct message message = rig_next(rig);
    ck_assert_int_eq(message.kind, MESSAGE_CANCEL);
    ck_assert_ptr_eq(message.effect, effect);
    effect_complete(effect, &(struct effect_result){.state = TASK_CANCELLED});
}

START_TEST(a_cancel_spares_always_tasks_and_a_second_stops_them)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run = rig_start(rig, handlers, NULL);
    struct effect *effect = rig_expect(rig, "work");
    run_cancel(run);
    expect_cancel(rig, effect);
    effect = rig_expect(rig, "tidy");
    run_cancel(run);
    expect_cancel(rig, effect);
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_CANCELLED);
    ck_assert_str_eq(rig_states(rig, run),
                     "work=cancelled then=cancelled alert=cancelled tidy=cancelled");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(fail_fast_cancels_the_rest_and_keeps_the_first_cause)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run =
        rig_start(rig,
                  "{'fail_fast': true, 'tasks': {'a': {'run': 'x'}, 'b': {'run': 'x'},"
                  "'nap': {'kernel': 'sleep', 'in': [1000]}}}",
                  NULL);
    struct effect *first = rig_next(rig).effect, *second = rig_next(rig).effect;
    char *path = mem_text(first->path);
    rig_fail(first, "first");
    rig_fail(second, "second");
    const struct run_summary summary = rig_finish(rig, run);
    ck_assert_int_eq(summary.state, TASK_FAILED);
    ck_assert_str_eq(summary.cause.path, path);
    ck_assert_str_eq(summary.cause.message, "first");
    ck_assert_int_eq(rig_state(run, "nap"), TASK_CANCELLED);
    free(path);
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(a_cancel_reaches_running_kernels)
{
    struct rig *rig = rig_create(2, NULL);
    EACH_DISPATCH(options)
    {
        struct run *run = rig_start(rig,
                                    "{'tasks': {'a': {'kernel': 'spin', 'in': [1000000000000]},"
                                    "'b': {'kernel': 'noop', 'after': ['a']}}}",
                                    &options);
        if (options.dispatch != DISPATCH_LANES)
            await_condition(rig_state(run, "a") == TASK_RUNNING);
        run_cancel(run);
        ck_assert_int_eq(rig_finish(rig, run).state, TASK_CANCELLED);
        ck_assert_str_eq(rig_states(rig, run), "a=cancelled b=cancelled");
        run_destroy(run);
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(sleeping_holds_no_worker)
{
    struct rig *rig = rig_create(1, NULL);
    struct run *sleeper = rig_start(
        rig,
        "{'tasks': {'z': {'kernel': 'sleep', 'in': [1000], 'each': {'i': {'range': [1, 500]}}}}}",
        NULL);
    uint64_t counts[TASK_STATE_COUNT];
    await_condition((run_count(sleeper, counts), counts[TASK_RUNNING] == 500));
    ck_assert_str_eq(rig_result(rig,
                                "{'tasks': {'z': {'kernel': 'sleep', 'in': [0.001]},"
                                "'s': {'kernel': 'spin', 'in': [1], 'after': ['z']}}}",
                                NULL),
                     "");
    rig_destroy(rig); /* with the sleeper still there */
}
END_TEST

static int fail_twice(struct tlk_call *call)
{
    const int count = ++*(int *)call->kernel->data;
    return count <= 2 ? tlk_fail(call, "try %d", count) : tlk_return_i64(call, 0, count);
}

START_TEST(kernels_are_retried_and_timed_out)
{
    struct rig *rig = rig_create(2, NULL);
    int count = 0;
    rig_add_kernel(rig, (struct tlk_kernel){"flaky", fail_twice, .outputs = 1, .data = &count});
    for (int recorded = 0; recorded < 2; recorded++) {
        const struct run_options options = {.recorded = recorded};
        count = 0;
        ck_assert_str_eq(rig_result(rig,
                                    "{'tasks': {'f': {'kernel': 'flaky', 'retries': 2,"
                                    "'retry_delay': '1ms'}}, 'outputs': ['f']}",
                                    &options),
                         "3");
        count = 0;
        rig_result(rig, "{'tasks': {'f': {'kernel': 'flaky', 'retries': 1}}}", &options);
        assert_contains(rig->text.data, "try 2");
        ck_assert_str_eq(
            rig_result(
                rig,
                "{'tasks': {'s': {'kernel': 'spin', 'in': [1000000000000], 'timeout': '2ms'}}}",
                &options),
            "s: timed out after 2ms");
        ck_assert_str_eq(rig_result(rig,
                                    "{'tasks': {'z': {'kernel': 'sleep', 'in': [1000], "
                                    "'timeout': '2ms', 'retries': 1}}}",
                                    &options),
                         "z: timed out after 2ms");
    }
    ck_assert_str_eq(buffer_text(&rig->log), "s z z:try2 ");
    rig_destroy(rig);
}
END_TEST

static int block_until_posted(struct tlk_call *call)
{
    return sem_wait(call->kernel->data);
}

static int post(struct tlk_call *call)
{
    return sem_post(call->kernel->data);
}

START_TEST(a_blocking_kernel_holds_no_worker)
{
    struct rig *rig = rig_create(1, NULL);
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    rig_add_kernel(rig, (struct tlk_kernel){"block", block_until_posted, .flags = TLK_BLOCKING,
                                            .data = &semaphore});
    rig_add_kernel(rig, (struct tlk_kernel){"post", post, .data = &semaphore});
    ck_assert_str_eq(
        rig_result(rig, "{'tasks': {'a': {'kernel': 'block'}, 'b': {'kernel': 'post'}}}", NULL),
        "");
    rig_destroy(rig);
}
END_TEST

START_TEST(a_long_task_never_holds_back_ready_work)
{
    struct rig *rig = rig_create(2, NULL);
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    rig_add_kernel(rig, (struct tlk_kernel){"stuck", block_until_posted, .data = &semaphore});
    rig_add_kernel(rig, (struct tlk_kernel){"post", post, .data = &semaphore});
    const char *const graphs[] = {
        "{'tasks': {'a': {'kernel': 'stuck'}, 'b': {'kernel': 'post'}}}",
        "{'graphs': {'g': {'tasks': {'s': {'kernel': 'stuck'}}}},"
        "'tasks': {'a': {'call': 'g'}, 'b': {'kernel': 'post'}}}",
    };
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        struct run *run = rig_start(rig, graphs[i], NULL);
        const struct run_summary summary = rig_finish(rig, run);
        ck_assert_int_eq(summary.state, TASK_SUCCEEDED);
        ck_assert_int_eq(summary.stats.dispatch, DISPATCH_STEALING);
        run_destroy(run);
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(an_endless_loop_of_tiny_tasks_does_not_hold_back_its_siblings)
{
    struct rig *rig = rig_create(2, NULL);
    rig_result(
        rig,
        "{'fail_fast': true, 'graphs': {'g': {'tasks': {'t': {'kernel': 'lt', 'in': [0, 1]}}}},"
        "'tasks': {'l': {'loop': 'g', 'while': 't'},"
        "'stop': {'kernel': 'add', 'in': [9223372036854775807, 1]}}}",
        NULL);
    ck_assert(text_starts_with(rig->text.data, "stop: "));
    rig_destroy(rig);
}
END_TEST

START_TEST(an_endless_run_does_not_starve_a_small_one)
{
    struct rig *rig = rig_create(1, NULL);
    EACH_DISPATCH(options)
    {
        struct run *big =
            rig_start(rig,
                      "{'graphs': {'g': {'tasks': {'t': {'kernel': 'lt', 'in': [0, 1]}}}},"
                      "'tasks': {'l': {'loop': 'g', 'while': 't'}}}",
                      &options);
        ck_assert_str_eq(rig_result(rig, "{'tasks': {'a': {'kernel': 'spin', 'in': [1]}}}", NULL),
                         "");
        run_cancel(big);
        ck_assert_int_eq(rig_finish(rig, big).state, TASK_CANCELLED);
        run_destroy(big);
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(a_recorded_run_tells_of_failures_and_repeats_them)
{
    struct rig *rig = rig_create(2, NULL);
    rig_result(rig, "{'tasks': {'o': {'kernel': 'mul', 'in': [9223372036854775807, 2]}}}",
               &(struct run_options){.recorded = true});
    ck_assert_str_eq(buffer_text(&rig->failures), "o ");
    const struct run_failure before = {"a", "it crashed", true};
    ck_assert_str_eq(rig_result(rig, "{'tasks': {'a': {'kernel': 'noop'}}}",
                                &(struct run_options){
                                    .recorded = true, .failures = &before, .failure_count = 1}),
                     "a: it crashed");
    rig_destroy(rig);
}
END_TEST

START_TEST(digests_follow_the_inputs)
{
    struct rig *rig = rig_create(1, NULL);
    struct digest digests[3];
    for (int i = 0; i < 3; i++) {
        const struct value param = value_i64(i / 2);
        struct run *run = rig_start(rig, "{'params': {'p': null}, 'tasks': {'a': {'run': 'x'}}}",
                                    &(struct run_options){.recorded = true, .params = &param});
        struct effect *effect = rig_expect(rig, "a");
        digests[i] = effect->digest;
        rig_succeed(effect, NULL);
        rig_finish(rig, run);
        run_destroy(run);
    }
    ck_assert(digest_equal(digests[0], digests[1]));
    ck_assert(!digest_equal(digests[1], digests[2]));
    rig_destroy(rig);
}
END_TEST

SUITE(values_flow_along_edges, an_endless_loop_of_tiny_tasks_does_not_hold_back_its_siblings,
      parameters_replace_defaults_and_required_ones_are_checked,
      a_tiny_plan_ends_on_the_calling_thread_and_others_do_not, an_empty_graph_succeeds,
      a_failure_skips_its_dependents_and_the_plan_runs_again,
      a_command_gets_its_bindings_and_gives_its_output,
      failure_and_always_tasks_run_when_they_should,
      a_cancel_spares_always_tasks_and_a_second_stops_them,
      fail_fast_cancels_the_rest_and_keeps_the_first_cause, a_cancel_reaches_running_kernels,
      sleeping_holds_no_worker, kernels_are_retried_and_timed_out,
      a_blocking_kernel_holds_no_worker, a_long_task_never_holds_back_ready_work,
      an_endless_run_does_not_starve_a_small_one, a_recorded_run_tells_of_failures_and_repeats_them,
      digests_follow_the_inputs)
