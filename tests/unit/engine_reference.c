/* Random programs of every kind of task give the same results as a small interpreter, under each
 * dispatcher and strategy. */
#include "support/engine_rig.h"
#include "support/interpreter.h"
#include "support/suite.h"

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
    struct rig *rig = world_create_rig();
    rig->answer = world_answer;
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
    world_answer(rig, effect);
    run_pause(run, false);
}

START_TEST(random_programs_end_whole_however_they_are_stopped)
{
    struct rig *rig = world_create_rig();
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
