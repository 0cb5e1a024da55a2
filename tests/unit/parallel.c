#include "pool/parallel.h"

#include "base/mem.h"
#include "support/pools.h"
#include "support/suite.h"

struct marks {
    uint8_t *counts; /* plain, so that ThreadSanitizer checks the join */
    uint64_t grain;
    int depth; /* further loops inside each index */
};

enum {
    NESTED_WIDTH = 3
};

static uint64_t span_of(int depth)
{
    return depth ? NESTED_WIDTH * span_of(depth - 1) : 1;
}

static int mark(void *context, struct pool_worker *worker, uint64_t begin, uint64_t end)
{
    struct marks *marks = context;
    assert_quietly(begin < end && begin % marks->grain == 0);
    for (uint64_t i = begin; i < end; i++) {
        struct marks inner = {marks->counts + i * span_of(marks->depth), 1, marks->depth - 1};
        if (marks->depth)
            assert_quietly(pool_parallel_for(worker, NESTED_WIDTH, 1, mark, &inner) == 0);
        else
            marks->counts[i]++;
    }
    return 0;
}

static void run_random_loops(struct pool_worker *worker, void *context)
{
    for (int round = 0; round < 200; round++) {
        int depth = round % 10 ? 0 : rand_r(context) % (POOL_LOOP_DEPTH + 2);
        uint64_t count = rand_r(context) % (depth ? 8 : 3000);
        uint64_t total = count * span_of(depth);
        struct marks marks = {mem_array(uint8_t, total), 1 + rand_r(context) % (depth ? 1 : 40),
                              depth};
        assert_quietly(pool_parallel_for(worker, count, marks.grain, mark, &marks) == 0);
        for (uint64_t i = 0; i < total; i++)
            assert_quietly(marks.counts[i] == 1);
        free(marks.counts);
    }
}

START_TEST(every_index_runs_once_however_loops_nest)
{
    unsigned seed = (unsigned)suite_seed();
    run_random_loops(NULL, &seed);
    for (uint32_t workers = 1; workers <= 8; workers *= 2) {
        struct test_pool pool = test_pool_create(NULL, workers, workers == 4 ? 0 : POOL_SPIN_NS);
        test_pool_run(pool.pool, run_random_loops, &seed);
        test_pool_destroy(&pool);
    }
}
END_TEST

struct meeting {
    _Atomic uint32_t arrived;
    uint64_t first[2];
    bool started[2];
    _Atomic uint64_t done[2];
    _Atomic uint64_t total;
    bool second_stalls;
};

/* Holds each worker in its first piece until the other has begun too. */
static int meet(void *context, struct pool_worker *worker, uint64_t begin, uint64_t end)
{
    struct meeting *meeting = context;
    meeting->done[worker->index] += end - begin;
    meeting->total += end - begin;
    if (!meeting->started[worker->index]) {
        meeting->started[worker->index] = true;
        meeting->first[worker->index] = begin;
        meeting->arrived++;
        await_condition(meeting->arrived == 2);
        if (meeting->second_stalls && worker->index == 1)
            await_condition(meeting->total == 1000);
    }
    return 0;
}

static void run_meeting(struct pool_worker *worker, void *context)
{
    assert_quietly(pool_parallel_for(worker, 1000, 1, meet, context) == 0);
}

START_TEST(shares_follow_capacity_and_leftovers_are_stolen)
{
    const struct test_core_kind kinds[] = {{"0", "LinuxCapacity", "900"},
                                           {"1", "LinuxCapacity", "300"}};
    struct test_pool pool = test_pool_create(test_machine("core:2 pu:1", kinds, 2), 2, 0);
    struct meeting meeting = {.second_stalls = true};
    test_pool_run(pool.pool, run_meeting, &meeting);
    ck_assert_uint_eq(meeting.first[0], 0);
    ck_assert_uint_eq(meeting.first[1], 750);
    ck_assert_uint_gt(meeting.done[0], 750);
    ck_assert_uint_eq(meeting.total, 1000);
    test_pool_destroy(&pool);
}
END_TEST

static int add_sizes(void *context, struct pool_worker *worker, uint64_t begin, uint64_t end)
{
    (void)worker;
    *(_Atomic uint64_t *)context += end - begin;
    return 0;
}

static void run_huge_loops(struct pool_worker *worker, void *context)
{
    (void)context;
    const uint64_t counts[] = {INT32_MAX, 1ULL << 31, (1ULL << 32) + 1, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        for (uint64_t grain = 0; grain < 4; grain++) {
            _Atomic uint64_t total = 0;
            assert_quietly(pool_parallel_for(worker, counts[i], grain, add_sizes, &total) == 0);
            assert_quietly(total == counts[i]);
        }
}

START_TEST(huge_ranges_keep_their_tails)
{
    struct test_pool pool = test_pool_create(NULL, 3, POOL_SPIN_NS);
    test_pool_run(pool.pool, run_huge_loops, NULL);
    test_pool_destroy(&pool);
}
END_TEST

static int fail_at_once(void *context, struct pool_worker *worker, uint64_t begin, uint64_t end)
{
    add_sizes(context, worker, begin, end);
    return 42;
}

static void run_failing_loops(struct pool_worker *worker, void *context)
{
    for (int round = 0; round < 200; round++) {
        _Atomic uint64_t total = 0;
        assert_quietly(pool_parallel_for(worker, 1000, 1, fail_at_once, &total) == 42);
        assert_quietly(total < 1000);
    }
    run_random_loops(worker, context);
}

START_TEST(an_error_comes_back_and_abandons_the_rest)
{
    unsigned seed = (unsigned)suite_seed();
    struct test_pool pool = test_pool_create(NULL, 3, POOL_SPIN_NS);
    test_pool_run(pool.pool, run_failing_loops, &seed);
    test_pool_destroy(&pool);
}
END_TEST

SUITE(every_index_runs_once_however_loops_nest, shares_follow_capacity_and_leftovers_are_stolen,
      huge_ranges_keep_their_tails, an_error_comes_back_and_abandons_the_rest)
