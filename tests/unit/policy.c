/* Admission, on a virtual clock. */
#include "policy/policy.h"
#include "base/hash.h"
#include "base/mem.h"
#include "support/suite.h"

enum {
    GPU = POLICY_FIRST_RESOURCE,
    MAX_TASKS = 4000,
    MAX_JOBS = 8,
};

struct task {
    struct policy_request request;
    struct policy_amounts demand;
    uint64_t length;
    uint64_t started;
    unsigned starts;
};

struct world {
    struct policy *policy;
    struct policy_node *node;
    struct policy_job *jobs[MAX_JOBS];
    size_t job_count;
    uint64_t now;
    size_t count;
    struct task tasks[MAX_TASKS];
};

#define AMOUNTS(...) ((struct policy_amounts){.of = {__VA_ARGS__}})

static struct world *world_create(struct policy_amounts capacity)
{
    struct world *world = mem_new(struct world);
    world->policy = policy_create();
    world->node = policy_node_create(&capacity);
    return world;
}

static void world_destroy(struct world *world)
{
    for (size_t i = 0; i < world->count; i++)
        policy_remove(&world->tasks[i].request);
    ck_assert_uint_eq(policy_excess(policy_node_used(world->node), &AMOUNTS(0)), POLICY_DIMENSIONS);
    for (size_t i = 0; i < world->job_count; i++)
        policy_job_destroy(world->jobs[i]);
    policy_node_destroy(world->node);
    policy_destroy(world->policy);
    free(world);
}

static struct policy_job *job_of(struct world *world, uint32_t user)
{
    return world->jobs[world->job_count++] = policy_job_create(world->policy, user);
}

static struct task *add_ranked(struct world *world, struct policy_job *job,
                               struct policy_amounts demand, uint64_t length, int64_t priority,
                               uint64_t path)
{
    struct task *task = &world->tasks[world->count++];
    *task = (struct task){
        .request = {.demand = &task->demand, .priority = priority, .path = path},
        .demand = demand,
        .length = length,
    };
    policy_enqueue(job, &task->request);
    return task;
}

static struct task *add(struct world *world, struct policy_job *job, struct policy_amounts demand,
                        uint64_t length)
{
    return add_ranked(world, job, demand, length, 0, 0);
}

static void dispatch(struct world *world)
{
    for (struct policy_request *next; (next = policy_next(world->policy, world->node));) {
        struct task *task = container_of(next, struct task, request);
        task->started = world->now;
        task->starts++;
    }
}

/* Ends the task that is due first, and says whether there was one. */
static bool advance(struct world *world)
{
    struct task *first = NULL;
    for (struct task *task = world->tasks; task < world->tasks + world->count; task++) {
        if (task->request.node &&
            (!first || task->started + task->length < first->started + first->length))
            first = task;
    }
    if (first) {
        world->now = first->started + first->length;
        policy_remove(&first->request);
    }
    return first != NULL;
}

static void run(struct world *world)
{
    do
        dispatch(world);
    while (advance(world));
}

START_TEST(orders_by_priority_then_path_then_arrival)
{
    struct world *world = world_create(AMOUNTS(1));
    struct policy_job *job = job_of(world, 1);
    const struct task *early = add_ranked(world, job, AMOUNTS(1), 1, 0, 5);
    const struct task *late = add_ranked(world, job, AMOUNTS(1), 1, 0, 5);
    const struct task *deep = add_ranked(world, job, AMOUNTS(1), 1, 0, 9);
    const struct task *urgent = add_ranked(world, job, AMOUNTS(1), 1, 1, 0);
    run(world);
    ck_assert(urgent->started == 0 && deep->started == 1);
    ck_assert(early->started == 2 && late->started == 3);
    world_destroy(world);
}
END_TEST

START_TEST(shares_between_users_and_then_between_their_jobs)
{
    struct world *world = world_create(AMOUNTS(8));
    struct policy_job *jobs[] = {job_of(world, 1), job_of(world, 1), job_of(world, 2)};
    for (size_t i = 0; i < 300; i++)
        add_ranked(world, jobs[i / 100], AMOUNTS(1), 10, 0, 300 - i);
    for (int step = 0; step < 100; step++) {
        dispatch(world);
        unsigned held[3] = {0};
        for (size_t i = 0; i < 300; i++)
            held[i / 100] += world->tasks[i].request.node != NULL;
        assert_quietly(held[0] == 2 && held[1] == 2 && held[2] == 4);
        advance(world);
    }
    world_destroy(world);
}
END_TEST

START_TEST(jobs_take_turns_on_one_cpu)
{
    struct world *world = world_create(AMOUNTS(1));
    struct policy_job *jobs[] = {job_of(world, 1), job_of(world, 1)};
    for (size_t i = 0; i < 10; i++)
        add(world, jobs[i / 5], AMOUNTS(1), 1);
    run(world);
    for (size_t i = 0; i < 10; i++)
        ck_assert_uint_eq(world->tasks[i].started, i % 5 * 2 + i / 5);
    world_destroy(world);
}
END_TEST

START_TEST(small_tasks_backfill_and_a_wide_one_still_starts)
{
    struct world *world = world_create(AMOUNTS(4));
    struct policy_job *job = job_of(world, 1);
    add(world, job, AMOUNTS(1), 100);
    const struct task *wide = add(world, job, AMOUNTS(4), 1);
    for (uint64_t i = 0; i < 1000; i++)
        add(world, job, AMOUNTS(1), 3 + i % 5);
    run(world);
    ck_assert_uint_ge(wide->started, 100);
    ck_assert_uint_le(wide->started, 107);
    uint64_t backfilled = 0;
    for (size_t i = 2; i < world->count; i++)
        backfilled += world->tasks[i].started < 100 ? world->tasks[i].length : 0;
    ck_assert_uint_ge(backfilled, 300);
    world_destroy(world);
}
END_TEST

START_TEST(cpu_work_passes_tasks_that_wait_for_a_gpu)
{
    struct world *world = world_create(AMOUNTS(2, [GPU] = 1));
    struct policy_job *job = job_of(world, 1);
    add(world, job, AMOUNTS(1, [GPU] = 1), 100);
    const struct task *second = add(world, job, AMOUNTS(1, [GPU] = 1), 100);
    for (int i = 0; i < 50; i++)
        add(world, job, AMOUNTS(1), 1);
    dispatch(world);
    const struct policy_wait wait = policy_explain(&second->request, world->node);
    ck_assert(wait.reason == POLICY_WAITS_FOR_ROOM && wait.dimension == GPU && !wait.available);
    run(world);
    ck_assert_uint_eq(world->tasks[51].started, 49);
    ck_assert_uint_eq(second->started, 100);
    world_destroy(world);
}
END_TEST

START_TEST(a_long_wait_for_a_gpu_does_not_starve_a_wide_task)
{
    struct world *world = world_create(AMOUNTS(4, [GPU] = 1));
    struct policy_job *job = job_of(world, 1);
    add(world, job, AMOUNTS(1, [GPU] = 1), 10000);
    add(world, job, AMOUNTS(1, [GPU] = 1), 1);
    add(world, job, AMOUNTS(1), 2);
    const struct task *wide = add(world, job, AMOUNTS(3), 1);
    for (uint64_t i = 0; i < 500; i++)
        add(world, job, AMOUNTS(1), 3 + i % 5);
    run(world);
    ck_assert_uint_le(wide->started, 9);
    world_destroy(world);
}
END_TEST

START_TEST(a_paused_job_starts_nothing_and_keeps_nothing_idle)
{
    struct world *world = world_create(AMOUNTS(2));
    struct policy_job *paused = job_of(world, 1);
    struct policy_job *other = job_of(world, 1);
    add(world, other, AMOUNTS(1), 1);
    dispatch(world);
    const struct task *wide = add(world, paused, AMOUNTS(2), 1);
    add(world, other, AMOUNTS(1), 10);
    const struct task *small = add(world, other, AMOUNTS(1), 1);
    dispatch(world);
    advance(world);
    dispatch(world);
    const struct policy_wait wait = policy_explain(&small->request, world->node);
    ck_assert(wait.reason == POLICY_WAITS_FOR_CLAIM && wait.claimant == &wide->request);

    policy_job_pause(paused, true);
    run(world);
    ck_assert(small->started == 1 && wide->starts == 0);
    ck_assert(policy_explain(&wide->request, world->node).reason == POLICY_WAITS_FOR_RESUME);
    policy_job_pause(paused, false);
    run(world);
    ck_assert_uint_eq(wide->starts, 1);
    world_destroy(world);
}
END_TEST

START_TEST(only_borrowers_use_what_is_lent)
{
    struct world *world = world_create(AMOUNTS(2, [GPU] = 2));
    struct policy_job *outer = job_of(world, 1);
    struct policy_job *nested = job_of(world, 1);
    struct task *first = add(world, outer, AMOUNTS(1, [GPU] = 1), 100);
    struct task *second = add(world, outer, AMOUNTS(1, [GPU] = 1), 100);
    const struct task *third = add(world, outer, AMOUNTS(1), 100);
    dispatch(world);
    struct task *child = add(world, nested, AMOUNTS(1, [GPU] = 1), 1);
    const struct task *wide_child = add(world, nested, AMOUNTS(2), 1);
    policy_lend(&second->request, true);
    dispatch(world);
    ck_assert_uint_eq(child->starts, 0);

    policy_job_borrow(nested);
    dispatch(world);
    ck_assert_uint_eq(child->request.indices[0], second->request.indices[0]);
    policy_remove(&child->request);
    policy_lend(&first->request, true);
    dispatch(world);
    ck_assert(wide_child->starts == 1 && third->starts == 0);
    world_destroy(world);
}
END_TEST

START_TEST(an_adopted_request_keeps_its_indices_even_past_the_capacity)
{
    struct world *world = world_create(AMOUNTS(4, [GPU] = 3));
    struct policy_job *job = job_of(world, 1);
    const struct policy_amounts demand = AMOUNTS(1, [GPU] = 2);
    struct policy_request adopted = {.demand = &demand};
    policy_adopt(job, &adopted, world->node, (const uint32_t[]){0, 7});
    const struct task *next = add(world, job, AMOUNTS(1, [GPU] = 1), 1);
    const struct task *last = add(world, job, AMOUNTS(1, [GPU] = 1), 1);
    dispatch(world);
    ck_assert(next->request.indices[0] == 1 && last->starts == 0);
    policy_remove(&adopted);
    world_destroy(world);
}
END_TEST

START_TEST(a_node_of_a_site_runs_only_its_users_work_that_fits_its_time)
{
    enum {
        SITE = 77
    };
    struct world *world = world_create(AMOUNTS(8));
    policy_node_assign(world->node, 1, SITE);
    policy_node_set_time_left(world->node, 50);
    struct policy_job *jobs[] = {job_of(world, 1), job_of(world, 2)};
    const struct {
        size_t job;
        uint64_t site, length;
        unsigned starts;
    } cases[] = {
        {0, SITE, 500, 0},       {0, SITE, 50, 1},    {0, POLICY_ANYWHERE, 0, 1},
        {0, POLICY_LOCAL, 0, 0}, {0, SITE + 1, 0, 0}, {1, POLICY_ANYWHERE, 0, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct task *task = &world->tasks[world->count++];
        task->demand = AMOUNTS(1);
        task->request = (struct policy_request){
            .demand = &task->demand, .site = cases[i].site, .length = cases[i].length};
        policy_enqueue(jobs[cases[i].job], &task->request);
    }
    run(world);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_uint_eq(world->tasks[i].starts, cases[i].starts);
    world_destroy(world);
}
END_TEST

static void check_grants(const struct world *world, const struct policy_amounts *capacity)
{
    struct policy_amounts used = {0};
    uint64_t taken[POLICY_DIMENSIONS] = {0};
    for (const struct task *task = world->tasks; task < world->tasks + world->count; task++) {
        const uint32_t *index = task->request.indices;
        for (unsigned dimension = 0; task->request.node && dimension <= GPU; dimension++) {
            used.of[dimension] += task->demand.of[dimension];
            for (uint64_t i = 0; dimension >= POLICY_CORES && i < task->demand.of[dimension]; i++) {
                assert_quietly(*index < capacity->of[dimension]);
                assert_quietly(!(taken[dimension] >> *index & 1));
                taken[dimension] |= UINT64_C(1) << *index++;
            }
        }
    }
    assert_quietly(policy_excess(&used, capacity) == POLICY_DIMENSIONS);
}

static void add_random(struct world *world, uint64_t *seed)
{
    const uint64_t cpus = 1 + random_below(seed, random_below(seed, 4) ? 2 : 16);
    const struct policy_amounts demand = AMOUNTS(
        cpus, random_below(seed, 2) ? random_below(seed, 1000) : 0,
        random_below(seed, 4) ? 0 : cpus, random_below(seed, 4) ? 0 : random_below(seed, 4));
    add_ranked(world, world->jobs[random_below(seed, MAX_JOBS)], demand, random_below(seed, 20),
               random_below(seed, 3), random_below(seed, 50));
}

START_TEST(random_loads_never_overcommit_and_run_everything_once)
{
    uint64_t seed = suite_seed();
    const struct policy_amounts capacity = AMOUNTS(16, 1000, 16, 3);
    for (int round = 0; round < 20; round++) {
        struct world *world = world_create(capacity);
        for (uint32_t i = 0; i < MAX_JOBS; i++)
            job_of(world, i % 3);
        while (world->count < 400) {
            for (uint32_t left = random_below(&seed, 4); left; left--)
                add_random(world, &seed);
            policy_job_pause(world->jobs[random_below(&seed, MAX_JOBS)], !random_below(&seed, 4));
            dispatch(world);
            check_grants(world, &capacity);
            advance(world);
        }
        for (size_t i = 0; i < MAX_JOBS; i++)
            policy_job_pause(world->jobs[i], false);
        do {
            dispatch(world);
            check_grants(world, &capacity);
        } while (advance(world));
        for (size_t i = 0; i < world->count; i++)
            assert_quietly(world->tasks[i].starts == 1);
        world_destroy(world);
    }
}
END_TEST

SUITE(orders_by_priority_then_path_then_arrival, shares_between_users_and_then_between_their_jobs,
      jobs_take_turns_on_one_cpu, small_tasks_backfill_and_a_wide_one_still_starts,
      cpu_work_passes_tasks_that_wait_for_a_gpu, a_long_wait_for_a_gpu_does_not_starve_a_wide_task,
      a_paused_job_starts_nothing_and_keeps_nothing_idle, only_borrowers_use_what_is_lent,
      an_adopted_request_keeps_its_indices_even_past_the_capacity,
      a_node_of_a_site_runs_only_its_users_work_that_fits_its_time,
      random_loads_never_overcommit_and_run_everything_once)
