/* A recorded run that is started again comes out as it did before: lib/engine/replay.h. */
#include "engine/run.h"
#include "support/random_programs.h"
#include "support/suite.h"

/* What an owner would have stored of a run. */
struct run_log {
    uint64_t effects; /* a sum over them that doesn't depend on their order */
    struct buffer catches;
    enum stop own_stop; /* that came before any cancel */
    bool cancelled;
    uint8_t states[MOST_TASKS];
};

/* Cancels the run when it hands out effect number `cancel_at`. */
static void play(struct rig *rig, struct run *run, uint32_t cancel_at, struct run_log *log)
{
    rig->data = &log->effects;
    run_start(run);
    for (uint32_t effects = 0; !run->over;) {
        const struct message message = rig_next(rig);
        if (message.kind == MESSAGE_EFFECT && effects++ == cancel_at) {
            run_cancel(run);
            log->cancelled = true;
        }
        if (message.kind == MESSAGE_EFFECT)
            world_answer(rig, message.effect);
        if (message.kind == MESSAGE_CAUGHT) {
            struct buffer catches = run_take_catches(run);
            buffer_append(&log->catches, catches.data, catches.size);
            buffer_fini(&catches);
        }
    }
    log->own_stop = run->cancelled_first ? STOP_NONE : run->stop_asked;
    run_states(run, 0, run_task_count(run), log->states);
    run_destroy(run);
}

static struct run *create(struct rig *rig, struct plan *plan, const struct run_options *options)
{
    struct error error;
    struct run *run = NULL;
    assert_succeeds(run = run_create(rig->engine, plan, options, &error));
    return run;
}

/* The second run has a record due that it never reaches, so that no stop is ever in force there:
 * the catches alone have to make it end like the first. */
START_TEST(the_catches_of_a_stop_are_all_that_it_takes_to_repeat_it)
{
    struct rig *rig = world_create_rig();
    uint64_t state = suite_seed();
    int stopped = 0;
    for (int trial = 0; trial < 2000; trial++) {
        struct plan *plan = random_plan(rig, &state);
        const struct value params[] = {value_f64(1), value_f64(2)};
        struct run_options options = {.params = params,
                                      .dispatch = (enum graph_dispatch)(trial % 4),
                                      .fail_fast = trial % 2 == 0,
                                      .recorded = true};
        struct run_log first = {0}, second = {0};
        play(rig, create(rig, plan, &options), random_below(&state, 3), &first);

        options.catches = (struct span){first.catches.data, first.catches.size};
        options.dispatch = (enum graph_dispatch)random_below(&state, 4);
        struct run *run = create(rig, plan, &options);
        run_expect_record(run, GRAPH_NONE);
        if (first.own_stop)
            run_repeat_stop(run, STOP_FAILED);
        if (first.cancelled)
            run_cancel(run);
        play(rig, run, UINT32_MAX, &second);
        if (first.catches.size) {
            stopped++;
            ck_assert_msg(memcmp(first.states, second.states, MOST_TASKS) == 0, "trial %d", trial);
            ck_assert_msg(first.effects == second.effects, "trial %d", trial);
        }
        buffer_fini(&first.catches);
        buffer_fini(&second.catches);
        plan_release(plan);
    }
    ck_assert_int_gt(stopped, 100);
    rig_destroy(rig);
}
END_TEST

static struct run *create_from(struct rig *rig, const char *json)
{
    struct plan *plan = rig_compile(rig, json);
    struct run *run = create(rig, plan, &(struct run_options){.recorded = true});
    plan_release(plan);
    return run;
}

START_TEST(a_cancel_lets_kernels_run_until_the_last_record_is_reached)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run = create_from(rig, "{'tasks': {'k': {'kernel': 'spin', 'in': [1000]},"
                                       "'a': {'run': 'x', 'after': 'k'},"
                                       "'later': {'kernel': 'noop', 'after': 'a'}}}");
    run_expect_record(run, 1);
    run_cancel(run);
    run_start(run);
    struct effect *effect = rig_expect(rig, "a");
    ck_assert(!run_has_caught_up(run));
    run_reach_record(run, effect->top);
    ck_assert_int_eq(rig_next(rig).kind, MESSAGE_CAUGHT_UP);
    rig_succeed(effect, NULL);
    rig_finish(rig, run);
    ck_assert_str_eq(rig_states(rig, run), "k=succeeded a=succeeded later=cancelled");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

START_TEST(a_record_that_cannot_be_reached_does_not_hold_a_cancel_back)
{
    struct rig *rig = rig_create(2, NULL);
    struct run *run = create_from(rig, "{'tasks': {'no': {'kernel': 'lt', 'in': [2, 1]},"
                                       "'a': {'run': 'x', 'if': 'no'},"
                                       "'endless': {'kernel': 'spin', 'in': [1e15]}}}");
    run_expect_record(run, 1);
    run_cancel(run);
    run_start(run);
    rig_finish(rig, run);
    ck_assert_str_eq(rig_states(rig, run), "no=succeeded a=skipped endless=cancelled");
    run_destroy(run);
    rig_destroy(rig);
}
END_TEST

SUITE(the_catches_of_a_stop_are_all_that_it_takes_to_repeat_it,
      a_cancel_lets_kernels_run_until_the_last_record_is_reached,
      a_record_that_cannot_be_reached_does_not_hold_a_cancel_back)
