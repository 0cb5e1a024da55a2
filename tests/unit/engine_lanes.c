#include "base/clock.h"
#include "base/mem.h"
#include "engine/lanes_timetable.h"
#include "engine/tuner.h"
#include "support/engine_rig.h"
#include "support/suite.h"

enum {
    MAX_TASKS = 1500
};

/* What the kernels of one graph do, and what they have done. */
struct stage {
    struct rig *rig;
    struct plan *plan;
    uint32_t count;
    uint32_t runs[MAX_TASKS]; /* plain, so that ThreadSanitizer checks every edge */
    uint32_t spin_ns;
    uint32_t failing;
    uint32_t stuck; /* this task ends only once `awaited` has */
    uint32_t awaited;
    _Atomic bool freed, began;
    char threads[MAX_TASKS][16];
};

static int act(struct tlk_call *call)
{
    struct stage *stage = call->kernel->data;
    struct words parents = graph_parents(stage->plan->units[0].graph, call->task);
    for (uint32_t i = 0; i < parents.count; i++)
        assert_quietly(stage->runs[parents.items[i]] == 1);
    for (uint64_t end = stage->spin_ns ? clock_now() + stage->spin_ns : 0;
         end && clock_now() < end;)
        continue;
    if (call->task == stage->stuck) {
        stage->began = true;
        await_condition(stage->freed);
    }
    if (call->task == stage->awaited)
        stage->freed = true;
    if (call->kernel->flags & TLK_BLOCKING)
        pthread_getname_np(pthread_self(), stage->threads[call->task], sizeof(stage->threads[0]));
    stage->runs[call->task]++;
    return call->task == stage->failing;
}

static struct stage *stage_create(uint32_t workers)
{
    struct stage *stage = mem_new(struct stage);
    stage->rig = rig_create(workers, NULL);
    stage->failing = stage->stuck = stage->awaited = GRAPH_NONE;
    rig_add_kernel(stage->rig, (struct tlk_kernel){.name = "act", .run = act, .data = stage});
    rig_add_kernel(
        stage->rig,
        (struct tlk_kernel){.name = "block", .run = act, .flags = TLK_BLOCKING, .data = stage});
    return stage;
}

static void stage_destroy(struct stage *stage)
{
    plan_release(stage->plan);
    rig_destroy(stage->rig);
    free(stage);
}

/* Each task has up to `fan` parents among the 20 before it; one in `blocking` blocks. */
static void stage_random(struct stage *stage, unsigned *seed, uint32_t count, int fan, int blocking)
{
    struct program program = {0};
    struct graph *graph = mem_must(program_add_graph(&program));
    for (uint32_t task = 0; task < count; task++) {
        bool blocks = blocking && rand_r(seed) % blocking == 0;
        graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, blocks ? "block" : "act"));
        for (int left = task ? rand_r(seed) % (fan + 1) : 0; left > 0; left--)
            graph_add_after(graph, task, &(uint32_t){task - 1 - rand_r(seed) % MIN(task, 20)}, 1);
    }
    plan_release(stage->plan);
    stage->plan = rig_compile_program(stage->rig, &program);
    stage->count = count;
}

static struct run *stage_start(struct stage *stage, enum graph_dispatch dispatch)
{
    memset(stage->runs, 0, sizeof(stage->runs));
    stage->freed = stage->began = false;
    return rig_start_plan(stage->rig, stage->plan, &(struct run_options){.dispatch = dispatch});
}

/* Checks every task's state against its parents' and against what really ran. */
static struct run_summary stage_finish(struct stage *stage, struct run *run)
{
    struct run_summary summary = rig_finish(stage->rig, run);
    uint8_t states[MAX_TASKS];
    run_states(run, 0, stage->count, states);
    for (uint32_t task = 0; task < stage->count; task++) {
        uint8_t expected = task == stage->failing ? TASK_FAILED : TASK_SUCCEEDED;
        struct words parents = graph_parents(stage->plan->units[0].graph, task);
        for (uint32_t i = 0; i < parents.count; i++)
            if (states[parents.items[i]] != TASK_SUCCEEDED)
                expected = TASK_SKIPPED;
        assert_quietly(states[task] == expected || summary.state == TASK_CANCELLED);
        assert_quietly(state_has_ended(states[task]));
        assert_quietly(states[task] != TASK_SUCCEEDED || stage->runs[task] == 1);
        assert_quietly(stage->runs[task] <= (expected != TASK_SKIPPED));
    }
    run_destroy(run);
    return summary;
}

static enum graph_dispatch stage_run(struct stage *stage, enum graph_dispatch dispatch)
{
    return stage_finish(stage, stage_start(stage, dispatch)).stats.dispatch;
}

START_TEST(lanes_keep_order_through_failures_and_replanning)
{
    unsigned seed = (unsigned)suite_seed();
    for (uint32_t workers = 1; workers <= 7; workers += workers) {
        struct stage *stage = stage_create(workers);
        for (int round = 0; round < 6; round++) {
            pool_set_spin(stage->rig->pool.pool, round % 2 ? POOL_SPIN_NS : 0);
            stage_random(stage, &seed, 1 + rand_r(&seed) % (round ? 100 : MAX_TASKS), 1 + round % 3,
                         round % 3 == 2 ? 6 : 0);
            for (int run = 0; run < 5; run++) {
                stage->failing = run == 3 ? rand_r(&seed) % stage->count : GRAPH_NONE;
                ck_assert_int_eq(stage_run(stage, DISPATCH_LANES), DISPATCH_LANES);
            }
        }
        stage_destroy(stage);
    }
}
END_TEST

START_TEST(lanes_pause_and_cancel)
{
    unsigned seed = (unsigned)suite_seed();
    struct stage *stage = stage_create(3);
    for (int round = 0; round < 20; round++) {
        if (round % 5 == 0)
            stage_random(stage, &seed, 200, 2, round % 10 ? 5 : 0);
        stage->stuck = rand_r(&seed) % stage->count;
        struct run *run = stage_start(stage, DISPATCH_LANES);
        await_condition(stage->began);
        run_pause(run, true);
        stage->freed = true;
        test_pool_await_idle(stage->rig->pool.pool);
        if (round % 2)
            run_cancel(run);
        else
            run_pause(run, false);
        enum task_state state = stage_finish(stage, run).state;
        ck_assert(state == TASK_SUCCEEDED || (round % 2 && state == TASK_CANCELLED));
    }
    stage_destroy(stage);
}
END_TEST

START_TEST(communication_overlaps_computation_on_a_thread_of_its_own)
{
    struct stage *stage = stage_create(1);
    stage->plan =
        rig_compile(stage->rig, "{'tasks': {'send': {'kernel': 'block'}, 'a': {'kernel': 'act'},"
                                "'b': {'kernel': 'act', 'after': ['a']},"
                                "'c': {'kernel': 'act', 'after': ['send', 'b']}}}");
    stage->count = 4;
    stage->stuck = 0;
    stage->awaited = 2;
    ck_assert_int_eq(stage_run(stage, DISPATCH_LANES), DISPATCH_LANES);
    ck_assert_str_eq(stage->threads[0], "tl-blocking");
    stage_destroy(stage);
}
END_TEST

/* Makes the tuner believe that lanes are the fastest, whatever this machine is doing. */
static void favour_lanes(struct stage *stage)
{
    stage_run(stage, DISPATCH_LANES);
    struct tuner *tuner = stage->plan->annex[PLAN_ANNEX_TUNER].data;
    trials_init(&tuner->trials, stage->count, 0, 0);
    tuner->trials.champion = DISPATCH_LANES;
}

START_TEST(a_stuck_lane_dissolves_into_stealing)
{
    unsigned seed = (unsigned)suite_seed();
    struct stage *stage = stage_create(3);
    for (int round = 0; round < 30; round++) {
        stage_random(stage, &seed, 300, round % 2, 0);
        stage->stuck = stage->awaited = GRAPH_NONE;
        favour_lanes(stage);
        stage_run(stage, DISPATCH_LANES);
        /* Two sources of one lane: the first now waits for the second, which is behind it. */
        struct tuner *tuner = stage->plan->annex[PLAN_ANNEX_TUNER].data;
        vec_each (&tuner->timetables[0]->lanes->items[0].steps, step)
            if (graph_parents(stage->plan->units[0].graph, *step & STEP_TASK).count == 0 &&
                (stage->stuck == GRAPH_NONE || rand_r(&seed) % 4 || stage->awaited == GRAPH_NONE))
                *(stage->stuck == GRAPH_NONE ? &stage->stuck : &stage->awaited) = *step & STEP_TASK;
        ck_assert_uint_ne(stage->awaited, GRAPH_NONE);
        ck_assert_int_eq(stage_run(stage, DISPATCH_AUTO), DISPATCH_STEALING);
    }
    stage_destroy(stage);
}
END_TEST

START_TEST(auto_tries_the_other_dispatchers_and_always_gives_the_same_result)
{
    unsigned seed = (unsigned)suite_seed();
    struct stage *stage = stage_create(2);
    stage_random(stage, &seed, 300, 2, 0);
    for (int run = 0; run < 60; run++) {
        stage->spin_ns = run < 30 ? 300 : 3000;
        stage_run(stage, DISPATCH_AUTO);
    }
    const struct tuner *tuner = stage->plan->annex[PLAN_ANNEX_TUNER].data;
    for (enum graph_dispatch dispatch = DISPATCH_STEALING; dispatch <= DISPATCH_LANES; dispatch++)
        ck_assert(tuner->trials.champion == dispatch || tuner->trials.losses[dispatch] > 0);
    stage_destroy(stage);
}
END_TEST

START_TEST(the_first_run_of_a_narrow_graph_keeps_order_wherever_it_is_handed_over)
{
    unsigned seed = (unsigned)suite_seed();
    struct stage *stage = stage_create(2);
    stage->spin_ns = 400;
    for (int round = 0; round < 20; round++) {
        stage_random(stage, &seed, MAX_TASKS, 20, 0);
        stage->failing = round % 2 ? rand_r(&seed) % stage->count : GRAPH_NONE;
        stage_run(stage, DISPATCH_AUTO);
    }
    stage_destroy(stage);
}
END_TEST

START_TEST(many_runs_in_lanes_share_a_small_pool)
{
    struct rig *rig = rig_create(2, NULL);
    struct plan *plan = rig_compile(
        rig,
        "{'dispatch': 'lanes', 'params': {'n': 0}, 'outputs': ['f'], 'tasks': {"
        "'w': {'kernel': 'spin', 'in': [150000]},"
        "'a': {'kernel': 'add', 'in': ['n', 1]}, 'b': {'kernel': 'mul', 'in': ['n', 2]},"
        "'c': {'kernel': 'add', 'in': ['a', 'b'], 'after': ['w']},"
        "'d': {'kernel': 'sub', 'in': ['b', 'a']}, 'f': {'kernel': 'add', 'in': ['c', 'd']}}}");
    enum {
        RUNS = 40
    };
    struct run *runs[RUNS];
    for (int i = 0; i < RUNS; i++)
        runs[i] = rig_start_plan(rig, plan,
                                 &(struct run_options){.params = (struct value[]){value_i64(i)}});
    for (int i = 0; i < RUNS; i++) {
        rig_finish(rig, runs[i]);
        ck_assert_int_eq(run_output(runs[i], 0).as.i64, 4 * i);
        run_destroy(runs[i]);
    }
    plan_release(plan);
    rig_destroy(rig);
}
END_TEST

START_TEST(loops_and_calls_run_their_bodies_in_lanes)
{
    struct rig *rig = rig_create(2, NULL);
    const char *graph =
        "{'graphs': {'step': {'params': {'x': null}, 'outputs': ['y'], 'tasks': {"
        "'a': {'kernel': 'add', 'in': ['x', 1]}, 'b': {'kernel': 'mul', 'in': ['x', 0]},"
        "'w': {'kernel': 'spin', 'in': [2000]}, 'y': {'kernel': 'add', 'in': ['a', 'b']}}}},"
        "'outputs': ['twice'], 'tasks': {'many': {'loop': 'step', 'times': 50, 'in': [0]},"
        "'twice': {'call': 'step', 'in': ['many']}}}";
    ck_assert_str_eq(rig_result(rig, graph, &(struct run_options){.dispatch = DISPATCH_LANES}),
                     "51");
    rig_destroy(rig);
}
END_TEST

SUITE(lanes_keep_order_through_failures_and_replanning, lanes_pause_and_cancel,
      communication_overlaps_computation_on_a_thread_of_its_own,
      a_stuck_lane_dissolves_into_stealing,
      auto_tries_the_other_dispatchers_and_always_gives_the_same_result,
      the_first_run_of_a_narrow_graph_keeps_order_wherever_it_is_handed_over,
      many_runs_in_lanes_share_a_small_pool, loops_and_calls_run_their_bodies_in_lanes)
