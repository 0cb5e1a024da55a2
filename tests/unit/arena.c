/* The arena planner against its verifier, on graphs of kernels. */
#include "base/hash.h"
#include "base/mem.h"
#include "graph/builder.h"
#include "plan/memory.h"
#include "support/suite.h"

static struct error error;

struct fixture {
    struct program program;
    struct graph *graph;
    struct plan *plan;
    size_t *sizes;
    bool *same_shape;
    struct arena_needs needs;
    struct arena_plan *arena;
};

static void begin(struct fixture *fixture)
{
    *fixture = (struct fixture){0};
    fixture->graph = program_add_graph(&fixture->program);
}

static uint32_t add_task(struct fixture *fixture, const char *kernel, const uint32_t *inputs,
                         size_t count)
{
    struct graph *graph = fixture->graph;
    const uint32_t task = graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, kernel));
    graph_add_inputs(graph, task, inputs, count);
    return task;
}

/* With a seed, sizes and scratch are random; without one, every value takes 1,024 bytes. */
static void plan(struct fixture *fixture, uint64_t *seed)
{
    struct registry *registry = registry_create(&error);
    assert_succeeds(program_seal(&fixture->program, &error));
    assert_succeeds(fixture->plan = plan_compile(
                        &fixture->program,
                        &(struct plan_options){registry, &PROGRAM_DEFAULT_LIMITS, 0}, &error));
    registry_destroy(registry);
    const struct plan_unit *unit = fixture->plan->units;
    fixture->sizes = mem_array(size_t, arena_room_count(unit));
    fixture->same_shape = mem_array(bool, unit->task_count);
    for (size_t room = 0; room < arena_room_count(unit); room++)
        fixture->sizes[room] = seed                      ? 100 * random_below(seed, 4)
                               : room < unit->slot_count ? 1024
                                                         : 0;
    for (uint32_t task = 0; task < unit->task_count; task++)
        fixture->same_shape[task] =
            plan_task(unit, task)->input_count && (!seed || random_below(seed, 2));
    fixture->needs = (struct arena_needs){fixture->sizes, fixture->same_shape};
    fixture->arena = arena_plan_create(unit, &fixture->needs);
}

static bool verify(const struct fixture *fixture)
{
    return arena_plan_verify(fixture->plan->units, &fixture->needs, fixture->arena, &error);
}

static struct arena_room *room_of(const struct fixture *fixture, uint32_t task)
{
    return &fixture->arena->rooms[arena_room_of(fixture->plan->units, task, 0)];
}

static void end(struct fixture *fixture)
{
    free(fixture->arena);
    free(fixture->sizes);
    free(fixture->same_shape);
    plan_release(fixture->plan);
    program_fini(&fixture->program);
}

START_TEST(a_long_chain_takes_two_rooms_or_one_in_place)
{
    for (int in_place = 0; in_place < 2; in_place++) {
        struct fixture fixture;
        begin(&fixture);
        const uint32_t one = graph_add_constant(
            fixture.graph, (struct value_view[]){view_of_scalar(VALUE_I64, &(int64_t){1})});
        uint32_t last = add_task(&fixture, "concat", NULL, 0);
        for (int i = 0; i < 10000; i++)
            last = add_task(&fixture, in_place ? "add" : "concat", (uint32_t[]){last, one}, 2);
        graph_add_output(fixture.graph, "last", last);
        plan(&fixture, NULL);
        ck_assert_uint_eq(fixture.arena->size, in_place ? 1024 : 2048);
        ck_assert_uint_eq(fixture.arena->serial, fixture.arena->size);
        ck_assert_uint_eq(room_of(&fixture, last)->size, 0);
        end(&fixture);
    }
}

START_TEST(the_verifier_rejects_damaged_plans)
{
    struct fixture fixture;
    begin(&fixture);
    const uint32_t top = add_task(&fixture, "concat", NULL, 0);
    const uint32_t view = add_task(&fixture, "identity", &top, 1);
    const uint32_t left = add_task(&fixture, "concat", &view, 1);
    const uint32_t right = add_task(&fixture, "concat", NULL, 0);
    const uint32_t both = add_task(&fixture, "add", (uint32_t[]){left, right}, 2);
    const uint32_t out = add_task(&fixture, "concat", (uint32_t[]){both, view}, 2);
    graph_add_output(fixture.graph, "out", out);
    plan(&fixture, NULL);
    assert_succeeds(verify(&fixture));

    /* Parallel tasks; a value that lives on through its view; in place on the wrong input. */
    const uint32_t pairs[][2] = {{right, left}, {both, top}, {both, right}};
    for (int i = 0; i < 3; i++) {
        const struct arena_room was = *room_of(&fixture, pairs[i][0]);
        room_of(&fixture, pairs[i][0])->offset = room_of(&fixture, pairs[i][1])->offset;
        assert_fails(verify(&fixture), "overlaps");
        *room_of(&fixture, pairs[i][0]) = was;
    }
    *room_of(&fixture, out) = (struct arena_room){.size = 1024};
    assert_fails(verify(&fixture), "outlive");
    room_of(&fixture, top)->size--;
    assert_fails(verify(&fixture), "too small");
    end(&fixture);
}

static void add_random_task(struct fixture *fixture, uint64_t *seed, uint32_t count)
{
    static const char *const kernels[] = {"concat", "add", "add", "identity", "first"};
    const char *kernel = kernels[random_below(seed, count ? 5 : 1)];
    uint32_t inputs[3];
    for (int i = 0; count && i < 3; i++) {
        const uint32_t reach = random_below(seed, 4) ? 4 : 150;
        inputs[i] = count - 1 - random_below(seed, MIN(count, reach));
    }
    const size_t input_count =
        !count || *kernel == 'c' ? random_below(seed, count ? 3 : 1) : 1 + (*kernel != 'i');
    const uint32_t task = add_task(fixture, kernel, inputs, input_count);
    const uint32_t twist = random_below(seed, 20);
    if (count && twist < 4)
        graph_add_after(fixture->graph, task, &inputs[2], 1);
    if (count && twist == 0)
        graph_set_number(fixture->graph, task, KEY_ON, ON_ALWAYS);
    if (count && twist == 5)
        graph_set_ref(fixture->graph, task, KEY_IF, inputs[2]);
}

START_TEST(plans_of_random_graphs_pass_the_verifier)
{
    uint64_t seed = suite_seed(), planned = 0, needed = 0;
    for (int round = 0; round < 150; round++) {
        struct fixture fixture;
        begin(&fixture);
        const uint32_t count = round == 0 ? 2500 : 2 + random_below(&seed, 200);
        for (uint32_t task = 0; task < count; task++)
            add_random_task(&fixture, &seed, task);
        graph_add_output(fixture.graph, "out", count - 1);
        plan(&fixture, &seed);
        assert_succeeds(verify(&fixture));
        planned += fixture.arena->size;
        for (size_t room = 0; room < arena_room_count(fixture.plan->units); room++)
            needed += fixture.arena->rooms[room].size;
        end(&fixture);
    }
    ck_assert_uint_lt(planned, needed);
}

SUITE(a_long_chain_takes_two_rooms_or_one_in_place, the_verifier_rejects_damaged_plans,
      plans_of_random_graphs_pass_the_verifier)
