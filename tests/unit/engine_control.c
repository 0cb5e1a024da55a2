/* Conditions, calls, loops, and the effects of variables and channels. */
#include "base/mem.h"
#include "engine/trace.h"
#include "support/engine_rig.h"
#include "support/suite.h"

#define COUNT_GRAPH \
    "'count': {'params': {'x': null, 'by': 1}, 'tasks': {'y': {'kernel': 'add', 'in': ['x', " \
    "'by']}," \
    "'more': {'kernel': 'lt', 'in': ['y', 10]}}, 'outputs': ['y']}"

static const char fib[] = "{'graphs': {'fib': {'params': {'n': null}, 'tasks': {"
                          "'small': {'kernel': 'lt', 'in': ['n', 2]},"
                          "'base': {'kernel': 'identity', 'in': ['n'], 'if': 'small'},"
                          "'n1': {'kernel': 'sub', 'in': ['n', 1], 'unless': 'small'},"
                          "'n2': {'kernel': 'sub', 'in': ['n', 2], 'unless': 'small'},"
                          "'a': {'call': 'fib', 'in': ['n1']}, 'b': {'call': 'fib', 'in': ['n2']},"
                          "'both': {'kernel': 'add', 'in': ['a', 'b']},"
                          "'r': {'kernel': 'first', 'in': ['base', 'both']}}, 'outputs': ['r']}},"
                          "'params': {'n': 17}, 'tasks': {'answer': {'call': 'fib', 'in': ['n']}}, "
                          "'outputs': ['answer']}";

static void assert_result(struct rig *rig, const char *json, const char *expected)
{
    EACH_DISPATCH(options)
    {
        ck_assert_str_eq(rig_result(rig, json, &options), expected);
    }
    const struct run_options ordered = {.strategy = STRATEGY_ORDERED, .recorded = true};
    ck_assert_str_eq(rig_result(rig, json, &ordered), expected);
}

START_TEST(an_untaken_branch_is_skipped_and_only_first_goes_on)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run =
        rig_start(rig,
                  "{'params': {'c': {'text': ' false '}}, 'tasks': {"
                  "'yes': {'run': 'x', 'if': 'c'}, 'then': {'run': 'x', 'stdin': 'yes'},"
                  "'no': {'run': 'x', 'unless': 'c'},"
                  "'r': {'kernel': 'first', 'in': ['then', 'no']},"
                  "'none': {'kernel': 'first', 'in': ['then', 'yes']}}, 'outputs': ['r']}",
                  NULL);
    ck_assert_int_eq(rig_finish(rig, run).state, TASK_SUCCEEDED);
    ck_assert_str_eq(rig_value(rig, run_output(run, 0)), "no\n");
    ck_assert_str_eq(rig_states(rig, run),
                     "yes=skipped then=skipped no=succeeded r=succeeded none=skipped");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(recursion_gives_each_caller_its_own_result)
{
    struct rig *rig = rig_create(3, NULL);
    assert_result(rig, fib, "1597");
    rig_destroy(rig);
}
END_TEST

START_TEST(recursion_works_to_the_stated_depth_and_then_fails_clearly)
{
    struct rig *rig = rig_create(2, NULL);
    const char *graph =
        "{'params': {'n': null}, 'graphs': {'down': {'params': {'n': null}, 'tasks': {"
        "'m': {'kernel': 'sub', 'in': ['n', 1]},"
        "'d': {'call': 'down', 'in': ['m'], 'if': 'm'},"
        "'r': {'kernel': 'first', 'in': ['d', 'n']}}, 'outputs': ['r']}},"
        "'tasks': {'d': {'call': 'down', 'in': ['n']}}, 'outputs': ['d']}";
    struct value depth = value_i64(100000);
    struct run_options options = {.params = &depth};
    for (options.dispatch = DISPATCH_AUTO; options.dispatch <= DISPATCH_STEALING;
         options.dispatch += 2) {
        depth = value_i64(100000);
        ck_assert_str_eq(rig_result(rig, graph, &options), "1");
        depth = value_i64(100001);
        rig_result(rig, graph, &options);
        assert_contains(rig->text.data, "/d/d: calls are nested deeper than the limit of 100000");
        ck_assert(text_starts_with(rig->text.data, "..."));
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(a_runaway_recursion_that_forks_fails_once)
{
    struct rig *rig = rig_create(2, &(struct engine_options){.max_depth = 1000});
    EACH_DISPATCH(options)
    {
        options.recorded = true;
        struct run *run =
            rig_start(rig,
                      "{'graphs': {'g': {'tasks': {'a': {'call': 'g'}, 'b': {'call': 'g'}}}},"
                      "'tasks': {'t': {'call': 'g'}, 'u': {'call': 'g', 'on': 'always'}}}",
                      &options);
        const struct run_summary summary = rig_finish(rig, run);
        ck_assert_int_eq(summary.state, TASK_FAILED);
        assert_contains(summary.cause.message, "deeper than the limit of 1000");
        run_destroy(run);
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(a_dry_run_does_not_follow_a_recursion_or_repeat_a_loop)
{
    struct rig *rig = rig_create(2, NULL);
    const char *endless = "{'graphs': {'g': {'tasks': {'t': {'kernel': 'lt', 'in': [0, 1]}}}},"
                          "'tasks': {'l': {'loop': 'g', 'while': 't'}}}";
    for (int partly = 0; partly < 2; partly++) {
        const struct run_options options = {.dry_run = true, .dry_kernels = partly ? "lt" : NULL};
        ck_assert_str_eq(rig_result(rig, fib, &options), "none");
        ck_assert_str_eq(rig_result(rig, endless, &options), "");
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(a_huge_recursion_shares_the_workers_and_can_be_cancelled)
{
    struct rig *rig = rig_create(2, NULL);
    const struct value n = value_i64(80);
    EACH_DISPATCH(options)
    {
        options.params = &n;
        options.recorded = true;
        struct run *runs[] = {rig_start(rig, fib, &options), rig_start(rig, fib, &options)};
        for (int i = 0; i < 5; i++)
            ck_assert_str_eq(
                rig_result(rig, "{'tasks': {'a': {'kernel': 'spin', 'in': [1]}}}", NULL), "");
        for (size_t i = 0; i < COUNT_OF(runs); i++) {
            run_cancel(runs[i]);
            ck_assert_int_eq(rig_finish(rig, runs[i]).state, TASK_CANCELLED);
            run_destroy(runs[i]);
        }
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(bind_fixes_the_first_arguments_and_switch_picks_a_case)
{
    struct rig *rig = rig_create(2, NULL);
    const char *format =
        "{'graphs': {'minus': {'params': {'a': null, 'b': null},"
        "'tasks': {'d': {'kernel': 'sub', 'in': ['a', 'b']}}, 'outputs': ['d']}, " COUNT_GRAPH "},"
        "'tasks': {'f': {'bind': 'minus', 'in': [10]}, 'g': {'bind': 'f', 'in': [1]},"
        "'i': {'kernel': 'identity', 'in': [-1]}, 'far': {'kernel': 'identity', 'in': [2]},"
        "'x': %s}, 'outputs': ['x']}";
    const char *const cases[][2] = {
        {"{'call': 'f', 'in': [3]}", "7"},
        {"{'call': 'g'}", "9"},
        {"{'call': 'f'}", "x: the subgraph needs a value for its parameter \"b\""},
        {"{'call': 'g', 'in': [3]}",
         "x: the subgraph takes 2 inputs, but with those bound it gets 3"},
        {"{'call': 'i'}", "x: it can only call what a `bind` of this job has made, not i64"},
        {"{'switch': 'i', 'cases': ['minus', 'count'], 'in': [5, 2]}", "7"},
        {"{'switch': 'far', 'cases': ['minus', 'count'], 'in': [5, 2]}",
         "x: there is no case 2: the switch has 2"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *graph = mem_printf(format, cases[i][0]);
        assert_result(rig, graph, cases[i][1]);
        free(graph);
    }
    rig_destroy(rig);
}
END_TEST

START_TEST(loops_carry_their_outputs_and_keep_their_other_inputs)
{
    struct rig *rig = rig_create(2, NULL);
    assert_result(rig,
                  "{'graphs': {" COUNT_GRAPH "}, 'tasks': {"
                  "'t': {'loop': 'count', 'times': 5000, 'in': [0, 3]},"
                  "'zero': {'loop': 'count', 'times': 0, 'in': [42]},"
                  "'w': {'loop': 'count', 'while': 'more', 'in': [0, 4]},"
                  "'once': {'loop': 'count', 'while': 'more', 'in': [50]}},"
                  "'outputs': ['t', 'zero', 'w', 'once']}",
                  "15000 42 12 51");
    rig_result(rig,
               "{'graphs': {" COUNT_GRAPH "}, 'tasks': {"
               "'t': {'loop': 'count', 'times': 9, 'in': [0, 2000000000000000000]}}}",
               NULL);
    ck_assert(text_starts_with(rig->text.data, "t[4]/y: "));
    rig_destroy(rig);
}
END_TEST

START_TEST(bound_values_may_nest_deeper_than_the_stack)
{
    struct rig *rig = rig_create(1, NULL);
    ck_assert_str_eq(rig_result(rig,
                                "{'graphs': {'wrap': {'params': {'f': null},"
                                "'tasks': {'g': {'bind': 'wrap', 'in': ['f']}}, 'outputs': ['g']}},"
                                "'tasks': {'l': {'loop': 'wrap', 'times': 300000, 'in': [0]}}}",
                                NULL),
                     "");
    rig_destroy(rig);
}
END_TEST

static const char *const summing_loop =
    "{'graphs': {'step': {'params': {'sum': null}, 'tasks': {'v': {'recv': 'numbers'},"
    "'next': {'kernel': 'add', 'in': ['sum', 'v']}}, 'outputs': ['next']}},"
    "'tasks': {'l': {'loop': 'step', 'times': 1000000, 'in': [0]}}, 'outputs': ['l']}";

struct channel {
    int left;
    uint64_t pass; /* of the last checkpoint */
    struct value carried;
};

static void feed_ones(struct rig *rig, struct effect *effect)
{
    struct channel *channel = rig->data;
    const struct value one = value_i64(1);
    struct effect_result result = {.state = TASK_SUCCEEDED, .values = &one, .value_count = 1};
    if (effect->kind == EFFECT_CHECKPOINT) {
        channel->pass = effect->number;
        channel->carried = effect->inputs[0];
        result.value_count = 0;
    } else if (effect->kind == EFFECT_RESTORE) {
        result.values = &channel->carried;
        result.value_count = channel->pass != 0;
        result.number = channel->pass;
    } else if (channel->left-- == 0) {
        result = (struct effect_result){TASK_FAILED, .closed = true, .message = "it is closed"};
    }
    effect_complete(effect, &result);
}

START_TEST(a_closed_channel_ends_a_loop_which_can_go_on_from_its_checkpoint)
{
    struct rig *rig = rig_create(2, NULL);
    struct channel channel = {.left = 600};
    rig->answer = feed_ones;
    rig->data = &channel;
    const struct run_options recorded = {.recorded = true};
    ck_assert_str_eq(rig_result(rig, summing_loop, &recorded), "600");
    ck_assert_uint_eq(channel.pass, 512);

    buffer_clear(&rig->log);
    channel.left = 1;
    ck_assert_str_eq(rig_result(rig, summing_loop, &recorded), "513");
    ck_assert_str_eq(rig->log.data, "l l[512]/v l[513]/v ");
    channel.left = 0;
    ck_assert_str_eq(rig_result(rig, "{'tasks': {'v': {'recv': 'numbers'}}}", NULL),
                     "v: it is closed");
    rig_destroy(rig);
}
END_TEST

START_TEST(only_a_loop_that_can_reach_an_effect_asks_for_its_checkpoint)
{
    struct rig *rig = rig_create(1, NULL);
    rig_result(rig,
               "{'graphs': {" COUNT_GRAPH ", 'outer': {'tasks': {'c': {'call': 'inner'}}},"
               "'inner': {'tasks': {'r': {'run': 'x'}}}},"
               "'tasks': {'pure': {'loop': 'count', 'times': 2, 'in': [0]},"
               "'l': {'loop': 'outer', 'times': 1}}}",
               &(struct run_options){.recorded = true});
    ck_assert_str_eq(rig->log.data, "l l[0]/c/r ");
    rig_destroy(rig);
}
END_TEST

START_TEST(sends_leave_in_plan_order_and_a_receive_times_out)
{
    struct rig *rig = rig_create(4, NULL);
    rig_result(rig,
               "{'tasks': {'slow': {'kernel': 'sleep', 'in': [0.002]}, 'no': {'kernel': 'lt', "
               "'in': [1, 0]},"
               "'a': {'send': 'c', 'in': [1], 'after': ['slow']}, 'b': {'send': 'c', 'in': [1], "
               "'if': 'no'},"
               "'c': {'send': 'c', 'in': ['i'], 'each': {'i': [1, 2]}}}}",
               NULL);
    ck_assert_str_eq(rig->log.data, "a c[0] c[1] ");

    struct run *run = rig_start(rig, "{'tasks': {'r': {'recv': 'c', 'timeout': '1ms'}}}", NULL);
    struct effect *effect = rig_expect(rig, "r");
    const struct message message = rig_next(rig);
    ck_assert(message.kind == MESSAGE_CANCEL && message.timed_out);
    effect_complete(effect, &(struct effect_result){.state = TASK_CANCELLED});
    ck_assert_str_eq(rig_finish(rig, run).cause.message, "timed out after 1ms");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(a_variable_is_read_when_its_task_is_ready)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run =
        rig_start(rig,
                  "{'tasks': {'s': {'set': 'v', 'in': [{'text': 'a'}]},"
                  "'c': {'kernel': 'concat', 'in': ['s', {'var': 'v'}]}}, 'outputs': ['c']}",
                  NULL);
    struct effect *effect = rig_expect(rig, "s");
    ck_assert(effect->kind == EFFECT_SET && strcmp(effect->name, "v") == 0);
    rig_succeed(effect, NULL);
    effect = rig_expect(rig, "c:1");
    ck_assert(effect->kind == EFFECT_LOOKUP && strcmp(effect->name, "v") == 0);
    rig_succeed(effect, "b");
    rig_finish(rig, run);
    ck_assert_str_eq(rig_value(rig, run_output(run, 0)), "ab");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

static bool note_span(void *data, const struct trace_span *span)
{
    struct map_entry *entry = map_insert(data, MAP_TEXT(span->path));
    assert_quietly(span->kind != SPAN_RUN || entry->number == 0);
    if (span->kind == SPAN_RUN)
        entry->number = span->duration + 1;
    return true;
}

static bool check_duration(void *data, const struct task_view *task)
{
    if (strcmp(task->path, "long") == 0)
        *(uint64_t *)data = task->duration;
    return true;
}

START_TEST(a_trace_has_one_span_for_each_kernel_by_its_path)
{
    struct rig *rig = rig_create(2, NULL);
    const char *const paths[] = {"long",   "nap",       "s[0]",      "s[1]",   "l[0]/y",
                                 "l[1]/y", "l[0]/more", "l[1]/more", "c[0]/y", "c[0]/more"};
    EACH_DISPATCH(options)
    {
        options.trace = true;
        struct run *run = rig_start(rig,
                                    "{'graphs': {" COUNT_GRAPH
                                    "}, 'tasks': {'long': {'kernel': 'spin', 'in': [2000000]},"
                                    "'nap': {'kernel': 'sleep', 'in': [0.002]}, 's': {'kernel': "
                                    "'noop', 'each': {'i': [1, 2]}},"
                                    "'l': {'loop': 'count', 'times': 2, 'in': [0]},"
                                    "'c': {'call': 'count', 'in': ['i'], 'each': {'i': [1]}}}}",
                                    &options);
        rig_finish(rig, run);
        struct map spans = {0};
        ck_assert_uint_eq(run_trace(run, note_span, &spans), 0);
        ck_assert_uint_eq(spans.count, COUNT_OF(paths));
        for (size_t i = 0; i < COUNT_OF(paths); i++)
            ck_assert_msg(map_find(&spans, MAP_TEXT(paths[i])), "%s has no span", paths[i]);
        uint64_t duration = 0;
        run_visit(run, 0, check_duration, &duration);
        ck_assert(duration > 0 && map_find(&spans, MAP_TEXT("nap"))->number > 1);
        map_fini(&spans);
        run_destroy(run);
    }
    rig_destroy(rig);
}
END_TEST

SUITE(only_a_loop_that_can_reach_an_effect_asks_for_its_checkpoint,
      a_runaway_recursion_that_forks_fails_once,
      a_dry_run_does_not_follow_a_recursion_or_repeat_a_loop,
      a_huge_recursion_shares_the_workers_and_can_be_cancelled,
      an_untaken_branch_is_skipped_and_only_first_goes_on,
      recursion_gives_each_caller_its_own_result,
      recursion_works_to_the_stated_depth_and_then_fails_clearly,
      bind_fixes_the_first_arguments_and_switch_picks_a_case,
      loops_carry_their_outputs_and_keep_their_other_inputs,
      bound_values_may_nest_deeper_than_the_stack,
      a_closed_channel_ends_a_loop_which_can_go_on_from_its_checkpoint,
      sends_leave_in_plan_order_and_a_receive_times_out, a_variable_is_read_when_its_task_is_ready,
      a_trace_has_one_span_for_each_kernel_by_its_path)
