/* Sweeps, and tasks that are added to a run. */
#include "base/mem.h"
#include "support/engine_rig.h"
#include "support/suite.h"

static bool has_mail(struct rig *rig)
{
    test_pool_await_idle(rig->pool.pool);
    return engine_next(rig->engine, &(struct message){0});
}

START_TEST(the_last_variable_changes_fastest_and_values_are_stacked)
{
    struct rig *rig = rig_create(2, NULL);
    ck_assert_str_eq(
        rig_result(rig,
                   "{'tasks': {'s': {'kernel': 'add', 'in': ['a', 'b'],"
                   "'each': {'a': [10, 20], 'b': {'range': [1, 3]}}},"
                   "'t': {'kernel': 'mul', 'in': ['v', 2], 'each': {'v': {'from': 's'}}},"
                   "'none': {'kernel': 'identity', 'in': ['v'], 'each': {'v': []}}},"
                   "'outputs': ['s', 't', 'none']}",
                   NULL),
        "[11, 12, 13, 21, 22, 23] [22, 24, 26, 42, 44, 46] ");
    rig_destroy(rig);
}
END_TEST

START_TEST(instances_come_from_a_commands_lines_and_their_outputs_are_joined)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run = rig_start(rig,
                                "{'tasks': {'list': {'run': 'x'},"
                                "'s': {'run': 'x', 'each': {'item': {'from': 'list'}}}},"
                                "'outputs': ['s']}",
                                NULL);
    rig_succeed(rig_expect(rig, "list"), "007\r\n\na b");
    struct effect *first = rig_expect(rig, "s[0]"), *second = rig_expect(rig, "s[1]");
    ck_assert_uint_eq(first->variable_count, 1);
    ck_assert_str_eq(first->bindings[0].name, "item");
    ck_assert_str_eq(rig_value(rig, first->bindings[0].value), "007");
    ck_assert_str_eq(rig_value(rig, second->bindings[0].value), "a b");
    rig_succeed(second, "2");
    rig_succeed(first, "1");
    rig_finish(rig, run);
    ck_assert_str_eq(rig_value(rig, run_output(run, 0)), "12");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(an_instances_digest_follows_its_item_and_not_the_whole_list)
{
    struct rig *rig = rig_create(1, NULL);
    const char *const lists[] = {"a", "a\nb", "b"};
    struct digest digests[COUNT_OF(lists)];
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        struct run *run = rig_start(rig,
                                    "{'tasks': {'list': {'run': 'x'},"
                                    "'s': {'run': 'x', 'each': {'item': {'from': 'list'}}}}}",
                                    &(struct run_options){.recorded = true});
        rig_succeed(rig_expect(rig, "list"), lists[i]);
        struct effect *effect = rig_expect(rig, "s[0]");
        digests[i] = effect->digest;
        rig_succeed(effect, NULL);
        rig_finish(rig, run);
        run_destroy(run);
    }
    ck_assert(digest_equal(digests[0], digests[1]) && !digest_equal(digests[0], digests[2]));
    rig_destroy(rig);
}
END_TEST

START_TEST(a_million_instances_are_made_only_as_others_start)
{
    struct rig *rig = rig_create(2, &(struct engine_options){.window = 2});
    struct run *run = rig_start(
        rig, "{'tasks': {'s': {'run': 'x', 'each': {'i': {'range': [1, 1000000]}}}}}", NULL);
    struct effect *first = rig_expect(rig, "s[0]");
    rig_expect(rig, "s[1]");
    ck_assert(!has_mail(rig));
    ck_assert_int_eq(rig_hold(run, "s[999999]"), HOLD_WINDOW);
    effect_started(first);
    rig_expect(rig, "s[2]");
    rig_succeed(first, NULL);
    ck_assert(!has_mail(rig));
    uint64_t counts[TASK_STATE_COUNT];
    run_count(run, counts);
    ck_assert(counts[TASK_SUCCEEDED] == 1 && counts[TASK_READY] == 2);
    ck_assert_uint_eq(counts[TASK_WAITING], 999997);

    run_cancel(run);
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_CANCELLED);
    run_count(run, counts);
    ck_assert_uint_eq(counts[TASK_CANCELLED], 999999);
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(a_limit_bounds_the_instances_under_way_also_of_calls)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run =
        rig_start(rig,
                  "{'graphs': {'g': {'params': {'v': null}, 'tasks': {'a': {'run': 'x'},"
                  "'b': {'run': 'x', 'after': ['a']}}}},"
                  "'tasks': {'s': {'call': 'g', 'in': ['i'], 'each': {'i': [1, 2]},"
                  "'limit': 1}}}",
                  &(struct run_options){.recorded = true});
    struct effect *effect = rig_expect(rig, "s[0]/a");
    effect_started(effect);
    ck_assert(!has_mail(rig));
    ck_assert_int_eq(rig_hold(run, "s[1]"), HOLD_LIMIT);
    ck_assert_int_eq(rig_hold(run, "s[0]/b"), HOLD_DEPENDENCIES);
    ck_assert_str_eq(rig_states(rig, run),
                     "s=running s[0]=running s[1]=waiting s[0]/a=running s[0]/b=waiting");
    rig_succeed(effect, NULL);
    rig_finish(rig, run);
    ck_assert_str_eq(buffer_text(&rig->log), "s[0]/b s[1]/a s[1]/b ");
    ck_assert_int_eq(rig_state(run, "s[1]/b"), TASK_SUCCEEDED);
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(failed_instances_leave_the_rest_running_until_max_fails)
{
    struct rig *rig = rig_create(2, NULL);
    const char *graph =
        "{'tasks': {'s': {'kernel': 'parse', 'in': ['v'], 'limit': 1,"
        "'each': {'v': ['x', '1', 'y', '2']}}, 'n': {'kernel': 'noop', 'after': ['s']}}}";
    struct run *run = rig_start(rig, graph, NULL);
    ck_assert_str_eq(rig_finish(rig, run).cause.path, "s[0]");
    ck_assert_str_eq(rig_states(rig, run),
                     "s=failed s[0]=failed s[1]=succeeded s[2]=failed s[3]=succeeded n=skipped");
    run_destroy(run);
    run = rig_start(rig, graph, &(struct run_options){.max_fails = 2});
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_FAILED);
    ck_assert_str_eq(rig_states(rig, run),
                     "s=failed s[0]=failed s[1]=succeeded s[2]=failed s[3]=cancelled n=skipped");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(a_condition_can_filter_instances)
{
    struct rig *rig = rig_create(2, NULL);
    ck_assert_str_eq(rig_result(rig,
                                "{'tasks': {'s': {'kernel': 'identity', 'in': ['v'], 'if': 'v',"
                                "'each': {'v': [3, 0, 5]}}}, 'outputs': ['s']}",
                                NULL),
                     "[3, 5]");
    rig_destroy(rig);
}
END_TEST

START_TEST(a_sweep_past_the_limit_of_tasks_fails_by_name)
{
    struct rig *rig = rig_create(1, &(struct engine_options){.max_tasks = 10});
    const char *format = "{'tasks': {'s': {'kernel': 'noop', 'each': {'i': {'range': [1, %d]}}}}}";
    for (int count = 10; count <= 11; count++) {
        char *graph = mem_printf(format, count);
        ck_assert_str_eq(rig_result(rig, graph, NULL),
                         count == 10 ? ""
                                     : "s: its instances take the job past the limit of 10 tasks");
        free(graph);
    }
    rig_destroy(rig);
}
END_TEST

static bool append_path(void *data, const struct task_view *task)
{
    return buffer_printf(data, "%s ", task->path);
}

START_TEST(added_tasks_follow_earlier_ones_in_any_state)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run =
        rig_start(rig,
                  "{'tasks': {'k': {'kernel': 'concat', 'in': [{'text': 'k'}]},"
                  "'done': {'run': 'x'}, 'busy': {'run': 'x', 'after': ['done', 'k']},"
                  "'later': {'run': 'x', 'after': ['busy']}}}",
                  &(struct run_options){.open = true});
    rig_succeed(rig_expect(rig, "done"), NULL);
    struct effect *busy = rig_expect(rig, "busy");
    rig_add(rig, run,
            "{'tasks': {'both': {'kernel': 'concat', 'in': ['k', 'done']},"
            "'use': {'run': 'x', 'stdin': 'both'}, 'end': {'run': 'x', 'after': ['later']}}}");
    struct effect *output = rig_expect(rig, "done");
    ck_assert_int_eq(output->kind, EFFECT_OUTPUT);
    rig_succeed(output, "d");
    struct effect *use = rig_expect(rig, "use");
    ck_assert_str_eq(rig_value(rig, *effect_value(use, graph_find(use->graph, "both"))), "kd");
    rig_succeed(use, NULL);

    struct buffer around = {0};
    struct task_explanation explanation;
    ck_assert(run_explain(run, "later", &explanation, append_path, append_path, &around, NULL));
    ck_assert_str_eq(around.data, "busy end ");
    buffer_fini(&around);

    rig_fail(busy, "no");
    rig_add(rig, run, "{'tasks': {'alert': {'run': 'x', 'after': ['end'], 'on': 'failure'}}}");
    run_close(run);
    ck_assert_str_eq(rig_finish(rig, run).cause.path, "busy");
    ck_assert_str_eq(rig_states(rig, run),
                     "k=succeeded done=succeeded busy=failed later=skipped "
                     "both=succeeded use=succeeded end=skipped alert=succeeded");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

static void assert_refused(struct rig *rig, struct run *run, const char *json, const char *part)
{
    struct error error;
    struct plan *plan = NULL;
    assert_succeeds(plan = rig_try_compile(rig, json, true, &error));
    assert_fails(run_add(run, plan, &error), part);
    plan_release(plan);
}

START_TEST(a_command_may_add_to_a_closed_run_and_bad_additions_are_refused)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run = rig_start(
        rig, "{'tasks': {'first': {'run': 'x'}, 'k': {'kernel': 'add', 'in': [1, 1]}}}", NULL);
    struct effect *first = rig_expect(rig, "first");
    assert_refused(rig, run, "{'tasks': {'first': {'run': 'x'}}}", "already has a task \"first\"");
    assert_refused(rig, run, "{'tasks': {'n': {'run': 'x', 'after': ['frist']}}}",
                   "did you mean \"first\"");
    assert_refused(rig, run, "{'tasks': {'n': {'run': 'x', 'stdin': 'k'}}}", "--open");
    rig_add(rig, run, "{'tasks': {'n': {'run': 'x', 'after': ['first', 'k']}}}");
    rig_succeed(first, NULL);
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
    ck_assert_str_eq(buffer_text(&rig->log), "n ");
    assert_refused(rig, run, "{'tasks': {'m': {'run': 'x'}}}", "no more tasks");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

static int count_call(struct tlk_call *call)
{
    return tlk_return_i64(call, 0, ++*(int64_t *)call->kernel->data);
}

START_TEST(a_task_added_as_its_parent_ends_runs_once)
{
    struct rig *rig = rig_create(2, NULL);
    int64_t count = 0;
    rig_add_kernel(rig, (struct tlk_kernel){"count", count_call, 0, 1, 1, .data = &count});
    struct run *run = rig_start(rig, "{'tasks': {'t0': {'kernel': 'count'}}}",
                                &(struct run_options){.open = true});
    for (int i = 1; i < 2000; i++) {
        char *graph =
            mem_printf("{'tasks': {'t%d': {'kernel': 'count', 'in': ['t%d']}}}", i, i - 1);
        rig_add(rig, run, graph);
        free(graph);
    }
    run_close(run);
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
    ck_assert_int_eq(count, 2000);
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

SUITE(an_instances_digest_follows_its_item_and_not_the_whole_list,
      the_last_variable_changes_fastest_and_values_are_stacked,
      instances_come_from_a_commands_lines_and_their_outputs_are_joined,
      a_million_instances_are_made_only_as_others_start,
      a_limit_bounds_the_instances_under_way_also_of_calls,
      failed_instances_leave_the_rest_running_until_max_fails, a_condition_can_filter_instances,
      a_sweep_past_the_limit_of_tasks_fails_by_name, added_tasks_follow_earlier_ones_in_any_state,
      a_command_may_add_to_a_closed_run_and_bad_additions_are_refused,
      a_task_added_as_its_parent_ends_runs_once)
