/* Plugins' kernels that pass values, on seeded random graphs and in sweeps: every dispatcher gives
 * the answers that a plain loop does, in a first run and in later ones that have an arena. */
#include "base/clock.h"
#include "base/mem.h"
#include "base/units.h"
#include "engine/stage_cache.h"
#include "kernels/running.h"
#include "support/engine_rig.h"
#include "support/suite.h"

#undef fail /* Check's, which hides the one that kernels call */

enum {
    MOST_TASKS = 1500,
    MOST_INPUTS = KERNEL_CALL_INPUTS + 6,
    LONGEST_TENSOR = 700,
    INFERRED_LENGTH = 40,
    SWEEP_SIZE = 5000
};

/* Every kernel mixes its inputs' numbers into one, and gives that in its own way. */
enum giver {
    GIVES_I64,
    GIVES_I64_INFERRED,
    GIVES_I32_INFERRED,
    GIVES_TWO,
    GIVES_TENSOR, /* of a length that only the run can tell */
    GIVES_TENSOR_INFERRED,
    GIVER_COUNT
};

static const char *const names[] = {"i64", "i64_inferred", "i32_inferred",
                                    "two", "tensor",       "tensor_inferred"};

static struct {
    uint64_t seed;
    uint32_t slow_one_in, failing;
    uint64_t failing_number;
    /* Plain memory, so that ThreadSanitizer checks that edges order what tasks do. */
    uint64_t mixed[MOST_TASKS];
    uint32_t runs[MOST_TASKS];
    _Atomic uint32_t instance_runs[SWEEP_SIZE];
} seen;

static uint64_t length_of(enum giver giver, uint64_t mixed)
{
    return giver == GIVES_TENSOR ? 1 + mixed % LONGEST_TENSOR : INFERRED_LENGTH;
}

/* The number that a reader finds: a tensor's elements count up from `mixed`, and it sums them. */
static uint64_t number_given(enum giver giver, uint64_t mixed, uint32_t output)
{
    const uint64_t length = length_of(giver, mixed);
    if (giver >= GIVES_TENSOR)
        return length * mixed + length * (length - 1) / 2;
    return giver == GIVES_I32_INFERRED ? mixed % INT32_MAX : mixed + output;
}

static uint64_t number_of(const struct tlk_value *value)
{
    if (value->type == TLK_I32)
        return (uint64_t)tlk_number(value, 0);
    uint64_t sum = 0;
    for (uint64_t i = 0; i < tlk_count(value); i++)
        sum += ((const uint64_t *)value->data)[i];
    return sum;
}

static enum giver giver_of(const struct tlk_call *call)
{
    return (enum giver)((const char *const *)call->kernel->data - names);
}

static int declare(struct tlk_call *call)
{
    const enum giver giver = giver_of(call);
    return tlk_output(call, 0, giver == GIVES_I32_INFERRED ? TLK_I32 : TLK_I64,
                      giver == GIVES_TENSOR_INFERRED, &(uint64_t){INFERRED_LENGTH});
}

static void maybe_dawdle(uint64_t number)
{
    uint64_t state = seen.seed + number;
    if (seen.slow_one_in && random_below(&state, seen.slow_one_in) == 0)
        for (const uint64_t end = clock_now() + 200 * MICROSECOND; clock_now() < end;) {
        }
}

static int give(struct tlk_call *call)
{
    const enum giver giver = giver_of(call);
    uint64_t mixed = call->task;
    for (uint32_t i = 0; i < call->in_count; i++)
        mixed = mixed * 31 + number_of(&call->in[i]);
    seen.mixed[call->task] = mixed;
    seen.runs[call->task]++;
    maybe_dawdle(call->task);
    if (giver == GIVES_I32_INFERRED) {
        *(int32_t *)call->out[0].data = (int32_t)number_given(giver, mixed, 0);
    } else if (giver < GIVES_TENSOR) {
        for (uint32_t i = 0; i < call->kernel->outputs; i++)
            if (tlk_return_i64(call, i, (int64_t)number_given(giver, mixed, i)) != TLK_OK)
                return TLK_FAILED;
    } else {
        const uint64_t length = length_of(giver, mixed);
        if (tlk_output(call, 0, TLK_I64, 1, &length) != TLK_OK)
            return TLK_FAILED;
        for (uint64_t i = 0; i < length; i++)
            ((uint64_t *)call->out[0].data)[i] = mixed + i;
    }
    return call->task == seen.failing ? tlk_fail(call, "as planned") : TLK_OK;
}

/* For sweeps: its inputs are the digits of its instance's number, in hundreds. */
static int count_instance(struct tlk_call *call)
{
    uint64_t number = 0;
    for (uint32_t i = 0; i < call->in_count; i++)
        number = number * 100 + number_of(&call->in[i]);
    seen.instance_runs[number]++;
    maybe_dawdle(number);
    return number == seen.failing_number ? tlk_fail(call, "as planned")
                                         : tlk_return_i64(call, 0, (int64_t)(3 * number));
}

struct plugin_rig {
    struct rig *rig;
    struct engine_options options;
};

static void add_as_plugin(struct rig *rig, struct tlk_kernel definition)
{
    definition.max_inputs = TLK_ANY;
    rig_add_kernel(rig, definition);
    ((struct kernel *)unconst(registry_find(rig->registry, definition.name, NULL)))->plugin = true;
}

static struct plugin_rig plugin_rig_create(uint32_t workers)
{
    struct plugin_rig self = {
        .options = {.memory = memory_create(&(struct memory_options){.limits.budget = GIB}, NULL),
                    .variants = variant_cache_create(100)}};
    self.rig = rig_create(workers, &self.options);
    for (enum giver giver = 0; giver < GIVER_COUNT; giver++)
        add_as_plugin(self.rig,
                      (struct tlk_kernel){.name = names[giver],
                                          .run = give,
                                          .outputs = giver == GIVES_TWO ? 2 : 1,
                                          .infer = strstr(names[giver], "_inf") ? declare : NULL,
                                          .data = unconst(&names[giver])});
    add_as_plugin(self.rig,
                  (struct tlk_kernel){.name = "count", .run = count_instance, .outputs = 1});
    memset(&seen, 0, sizeof seen);
    seen.failing = GRAPH_NONE;
    seen.failing_number = UINT64_MAX;
    return self;
}

static void plugin_rig_destroy(struct plugin_rig *self)
{
    /* A look-ahead may outlive its run. */
    test_pool_await_idle(self->rig->pool.pool);
    variant_cache_destroy(self->options.variants);
    rig_destroy(self->rig);
    memory_destroy(self->options.memory);
}

struct valued_graph {
    struct plan *plan;
    uint32_t count;
    uint64_t mixed[MOST_TASKS]; /* what each task must find */
};

/* Uses the first `givers` kernels. Half of the graphs are declared in a shuffled order. */
static void make_graph(struct valued_graph *made, struct rig *rig, uint64_t *state, uint32_t givers)
{
    struct program program = {0};
    struct graph *graph = program_add_graph(&program);
    const uint32_t count = 1 + random_below(state, random_below(state, 3) ? 60 : MOST_TASKS);
    const bool shuffled = random_below(state, 2);
    uint32_t place[MOST_TASKS] = {0};
    enum giver giver[MOST_TASKS];
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t other = shuffled ? random_below(state, i + 1) : i;
        giver[i] = random_below(state, givers);
        place[i] = other == i ? i : place[other];
        place[other] = graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, names[giver[i]]));
    }
    const uint32_t reach = random_below(state, 2) ? count : 4;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t mixed = place[i];
        for (uint32_t n = random_below(state, random_below(state, 40) ? 4 : MOST_INPUTS); n; n--) {
            uint64_t number = random_below(state, 50);
            uint32_t ref = 0;
            if (i == 0 || random_below(state, 8) == 0) {
                const struct value_view constant = view_of_scalar(VALUE_I64, &number);
                ref = graph_add_constant(graph, &constant);
            } else {
                const uint32_t parent = place[i - 1 - random_below(state, MIN(i, reach))];
                const uint32_t output = giver[parent] == GIVES_TWO && number % 2;
                ref = graph_output_ref(graph, parent, output);
                number = number_given(giver[parent], made->mixed[parent], output);
            }
            graph_add_inputs(graph, place[i], &ref, 1);
            mixed = mixed * 31 + number;
        }
        made->mixed[place[i]] = mixed;
    }
    made->count = count;
    made->plan = rig_compile_program(rig, &program);
}

static struct run_stats run_and_check(struct rig *rig, const struct valued_graph *made,
                                      const struct run_options *options)
{
    memset(seen.runs, 0, sizeof seen.runs);
    struct run *run = rig_start_plan(rig, made->plan, options);
    const struct run_summary summary = rig_finish(rig, run);
    assert_quietly(summary.state == (seen.failing < made->count ? TASK_FAILED : TASK_SUCCEEDED));
    uint8_t states[MOST_TASKS];
    run_states(run, 0, made->count, states);
    for (uint32_t task = 0; task < made->count; task++) {
        const struct words parents = graph_parents(made->plan->units[0].graph, task);
        enum task_state expected = task == seen.failing ? TASK_FAILED : TASK_SUCCEEDED;
        for (uint32_t i = 0; i < parents.count; i++)
            if (states[parents.items[i]] != TASK_SUCCEEDED)
                expected = TASK_SKIPPED;
        assert_quietly(states[task] == expected && seen.runs[task] == (expected != TASK_SKIPPED));
        assert_quietly(expected == TASK_SKIPPED || seen.mixed[task] == made->mixed[task]);
    }
    run_destroy(run);
    return summary.stats;
}

START_TEST(every_dispatcher_gives_the_answers_of_a_plain_loop)
{
    struct plugin_rig self = plugin_rig_create(3);
    static struct valued_graph made;
    for (uint64_t seed = 1; seed <= 60; seed++) {
        uint64_t state = seen.seed = seed;
        make_graph(&made, self.rig, &state, 1 + seed % GIVER_COUNT);
        seen.slow_one_in = seed % 4 ? 0 : 1 + made.count / 3;
        EACH_DISPATCH(options)
        {
            for (int run = 0; run < 4; run++) {
                seen.failing = run == 2 ? random_below(&state, made.count) : GRAPH_NONE;
                (void)run_and_check(self.rig, &made, &options);
            }
        }
        plan_release(made.plan);
    }
    plugin_rig_destroy(&self);
}
END_TEST

START_TEST(scalars_need_no_stage_and_no_allocation)
{
    struct plugin_rig self = plugin_rig_create(2);
    static struct valued_graph made;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        uint64_t state = seed;
        make_graph(&made, self.rig, &state, 1 + GIVES_I64_INFERRED);
        for (int run = 0; run < 2; run++) {
            const struct run_stats stats = run_and_check(self.rig, &made, NULL);
            assert_quietly(stats.allocations == 0 && (run == 0 || stats.infers == 0));
        }
        ck_assert_ptr_null(stage_cache_of(&made.plan->units[0])->entries[0]);
        plan_release(made.plan);
    }
    plugin_rig_destroy(&self);
}
END_TEST

START_TEST(a_frame_that_began_without_a_stage_still_leaves_an_arena_to_the_next)
{
    struct plugin_rig self = plugin_rig_create(2);
    struct plan *plan = rig_compile(self.rig, "{'tasks': {'a': {'kernel': 'tensor', 'in': [90]},"
                                              "'b': {'kernel': 'tensor', 'in': ['a']},"
                                              "'c': {'kernel': 'tensor', 'in': ['b']},"
                                              "'d': {'kernel': 'i64', 'in': ['a', 'c']}}}");
    for (int round = 0; round < 3; round++) {
        struct run *run = rig_start_plan(self.rig, plan, NULL);
        ck_assert_uint_eq(rig_finish(self.rig, run).stats.allocations, round == 0 ? 3 : 1);
        run_destroy(run);
    }
    plan_release(plan);
    plugin_rig_destroy(&self);
}
END_TEST

static const char *const sweeps[] = {
    "{'tasks': {'s': {'kernel': 'count', 'in': ['i'], 'each': {'i': {'range': [0, 4999]}}}},"
    " 'outputs': ['s']}",
    "{'tasks': {'s': {'kernel': 'count', 'in': ['i', 'j'],"
    " 'each': {'i': {'range': [0, 49]}, 'j': {'range': [0, 99]}}}}, 'outputs': ['s']}",
    "{'tasks': {'t': {'kernel': 'identity', 'in': ['k'], 'each': {'k': {'range': [0, 99]}}},"
    " 's': {'kernel': 'count', 'in': ['i', 'j'],"
    " 'each': {'i': {'range': [0, 49]}, 'j': {'from': 't'}}}}, 'outputs': ['s']}",
};

START_TEST(a_sweep_in_batches_runs_each_instance_once_with_its_own_variables)
{
    struct plugin_rig self = plugin_rig_create(3);
    for (uint64_t seed = 0; seed < 18; seed++) {
        uint64_t state = seen.seed = seed;
        seen.slow_one_in = seed % 2 ? 500 : 0;
        seen.failing_number = seed < 12 ? UINT64_MAX : random_below(&state, SWEEP_SIZE);
        struct run *run = rig_start(self.rig, sweeps[seed % COUNT_OF(sweeps)], NULL);
        const struct run_summary summary = rig_finish(self.rig, run);
        const struct value result = run_output(run, 0);
        for (uint64_t i = 0; i < SWEEP_SIZE; i++) {
            assert_quietly(atomic_exchange(&seen.instance_runs[i], 0) == 1);
            assert_quietly(seed >= 12 || ((const uint64_t *)result.as.box->data)[i] == 3 * i);
        }
        char *path = mem_printf("s[%u]", (unsigned)seen.failing_number);
        if (seed >= 12)
            ck_assert_str_eq(summary.cause.path, path);
        ck_assert_int_eq(summary.state, seed < 12 ? TASK_SUCCEEDED : TASK_FAILED);
        free(path);
        run_destroy(run);
    }
    plugin_rig_destroy(&self);
}
END_TEST

START_TEST(a_cancelled_sweep_shows_as_succeeded_just_the_instances_that_ran)
{
    struct plugin_rig self = plugin_rig_create(2);
    seen.slow_one_in = 300;
    for (uint64_t seed = 0; seed < 6; seed++) {
        seen.seed = seed;
        struct run *run = rig_start(self.rig, sweeps[0], NULL);
        await_condition(seen.instance_runs[seed * 500]);
        run_cancel(run);
        (void)rig_finish(self.rig, run);
        for (uint32_t i = 0; i < SWEEP_SIZE; i++) {
            char *path = mem_printf("s[%u]", i);
            const bool ran = atomic_exchange(&seen.instance_runs[i], 0);
            assert_quietly(rig_state(run, path) == (ran ? TASK_SUCCEEDED : TASK_CANCELLED));
            free(path);
        }
        run_destroy(run);
    }
    plugin_rig_destroy(&self);
}
END_TEST

static void check_held_call(const struct kernel_call *call, uint64_t *told_at, void *visits)
{
    const uint32_t task = call->base.task;
    *told_at = clock_now();
    sched_yield();
    assert_quietly(call->base.task == task && call->base.kernel->run == give);
    ++*(uint64_t *)visits;
}

START_TEST(a_call_does_not_move_on_while_another_thread_inspects_it)
{
    struct plugin_rig self = plugin_rig_create(2);
    static struct valued_graph made;
    uint64_t state = 1, visits = 0;
    seen.slow_one_in = 20;
    while (visits < 200) {
        make_graph(&made, self.rig, &state, GIVER_COUNT);
        struct run *run = rig_start_plan(self.rig, made.plan, NULL);
        for (int look = 0; look < 100; look++, sched_yield())
            running_visit(check_held_call, &visits);
        ck_assert_int_eq(rig_finish(self.rig, run).state, TASK_SUCCEEDED);
        run_destroy(run);
        plan_release(made.plan);
    }
    plugin_rig_destroy(&self);
}
END_TEST

SUITE(every_dispatcher_gives_the_answers_of_a_plain_loop, scalars_need_no_stage_and_no_allocation,
      a_frame_that_began_without_a_stage_still_leaves_an_arena_to_the_next,
      a_sweep_in_batches_runs_each_instance_once_with_its_own_variables,
      a_cancelled_sweep_shows_as_succeeded_just_the_instances_that_ran,
      a_call_does_not_move_on_while_another_thread_inspects_it)
