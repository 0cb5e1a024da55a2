#include "plan/lanes.h"

#include "base/mem.h"
#include "graph/builder.h"
#include "plan/verify.h"
#include "support/suite.h"

enum {
    MAX_TASKS = 120
};

struct sample {
    struct program program;
    struct graph *graph;
    uint64_t costs[MAX_TASKS];
    bool blocking[MAX_TASKS];
    struct lanes_input input;
    struct lanes *lanes;
};

static void begin(struct sample *sample, uint32_t count)
{
    *sample = (struct sample){0};
    sample->graph = mem_must(program_add_graph(&sample->program));
    sample->input = (struct lanes_input){sample->graph, sample->costs, sample->blocking, NULL};
    for (uint32_t task = 0; task < count; task++) {
        graph_add_task(sample->graph, graph_named_op(sample->graph, TASK_KERNEL, "noop"));
        sample->costs[task] = 1000;
    }
}

static void edge(struct sample *sample, uint32_t from, uint32_t to)
{
    graph_add_after(sample->graph, to, &from, 1);
}

static void schedule(struct sample *sample, uint32_t workers)
{
    struct error error;
    assert_succeeds(program_seal(&sample->program, &error));
    assert_succeeds(program_validate(&sample->program, &PROGRAM_DEFAULT_LIMITS, &error));
    sample->lanes = mem_must(lanes_create(&sample->input, workers));
    assert_succeeds(lanes_verify(&sample->input, sample->lanes, &error));
}

static void end(struct sample *sample)
{
    lanes_destroy(sample->lanes);
    program_fini(&sample->program);
}

/* Each task is a letter, and "ab bc" has two edges. */
static void from_text(struct sample *sample, uint32_t count, const char *edges)
{
    begin(sample, count);
    for (const char *at = edges; *at; at += 2 + (at[2] == ' '))
        edge(sample, at[0] - 'a', at[1] - 'a');
}

/* "Ab|c" has the source a and then b on one lane, and c on another. */
static void assert_lanes(const struct lanes *lanes, const char *expected, size_t events)
{
    char text[MAX_TASKS] = "";
    size_t length = 0;
    size_t waits = 0;
    for (uint32_t lane = 0; lane < lanes->count; lane++) {
        if (lane)
            text[length++] = '|';
        vec_each (&lanes->items[lane].steps, step)
            text[length++] = (char)((*step & STEP_SOURCE ? 'A' : 'a') + (*step & STEP_TASK));
        waits += lanes->items[lane].waits.count;
    }
    ck_assert_str_eq(text, expected);
    ck_assert_uint_eq(waits, events);
}

START_TEST(a_chain_takes_one_lane_and_a_diamond_two_events)
{
    struct sample sample;
    from_text(&sample, 4, "ab bc cd");
    schedule(&sample, 8);
    assert_lanes(sample.lanes, "Abcd", 0);
    end(&sample);
    from_text(&sample, 4, "ab ac bd cd ad");
    schedule(&sample, 8);
    assert_lanes(sample.lanes, "Ab|cd", 2);
    end(&sample);
}
END_TEST

START_TEST(costs_balance_the_lanes)
{
    struct sample sample;
    from_text(&sample, 4, "");
    sample.costs[2] = 3000;
    schedule(&sample, 2);
    assert_lanes(sample.lanes, "c|abd", 0);
    ck_assert_uint_eq(sample.lanes->makespan, 3000);
    end(&sample);
}
END_TEST

START_TEST(a_search_beats_longest_first_where_that_packs_badly)
{
    struct sample sample;
    struct error error;
    from_text(&sample, 5, "");
    memcpy(sample.costs, (uint64_t[]){3000, 3000, 2000, 2000, 2000}, 5 * sizeof(uint64_t));
    schedule(&sample, 2);
    ck_assert_uint_eq(sample.lanes->makespan, 7000);
    struct lanes *best = lanes_search(&sample.input, 2);
    ck_assert_uint_eq(best->makespan, 6000);
    assert_succeeds(lanes_verify(&sample.input, best, &error));
    lanes_destroy(best);
    end(&sample);
}
END_TEST

START_TEST(a_source_comes_just_before_its_first_user)
{
    struct sample sample;
    from_text(&sample, 6, "bc cd de ae af ef");
    schedule(&sample, 2);
    assert_lanes(sample.lanes, "BcdAef", 0);
    end(&sample);
}
END_TEST

START_TEST(blocking_tasks_keep_their_order_on_a_lane_of_their_own)
{
    struct sample sample;
    from_text(&sample, 4, "bd");
    sample.blocking[0] = sample.blocking[1] = true;
    sample.costs[1] = 50000;
    schedule(&sample, 1);
    assert_lanes(sample.lanes, "cd|ab", 1);
    ck_assert_int_eq(sample.lanes->items[1].kind, LANE_COMMUNICATION);
    end(&sample);
}
END_TEST

/* Numbered in a random order, with repeated edges, costs of all sizes and some blocking tasks. */
static void random_sample(struct sample *sample, unsigned *seed)
{
    uint32_t count = rand_r(seed) % MAX_TASKS;
    uint32_t names[MAX_TASKS];
    begin(sample, count);
    int blocking_odds = rand_r(seed) % 2 ? 8 : INT32_MAX;
    int cost_bits = 1 + rand_r(seed) % 30;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = rand_r(seed) % (i + 1);
        names[i] = i;
        names[i] = names[other];
        names[other] = i;
        sample->costs[i] = 1 + rand_r(seed) % (1 << cost_bits);
        sample->blocking[i] = rand_r(seed) % blocking_odds == 0;
    }
    int density = 1 + rand_r(seed) % 6;
    for (uint32_t i = 1; i < count; i++)
        for (int left = rand_r(seed) % density; left > 0; left--)
            edge(sample, names[rand_r(seed) % i], names[i]);
    schedule(sample, 1 + rand_r(seed) % 9);
}

static uint32_t *signal_of(struct lanes *lanes, const struct lane_wait *wait)
{
    return &lanes->items[wait->lane].steps.items[wait->count - 1];
}

/* Takes a wait out, and its signal too unless another wait needs that. */
static void remove_event(struct lanes *lanes, uint32_t lane, size_t index)
{
    struct lane *own = &lanes->items[lane];
    *signal_of(lanes, &own->waits.items[index]) &= ~STEP_SIGNALS;
    memmove(own->waits.items + index, own->waits.items + index + 1,
            (--own->waits.count - index) * sizeof(struct lane_wait));
    for (uint32_t other = 0; other < lanes->count; other++)
        vec_each (&lanes->items[other].waits, wait)
            *signal_of(lanes, wait) |= STEP_SIGNALS;
}

static void insert_event(struct lanes *lanes, uint32_t lane, size_t index, struct lane_wait wait)
{
    struct lane *own = &lanes->items[lane];
    mem_check(vec_reserve(&own->waits, 1));
    memmove(own->waits.items + index + 1, own->waits.items + index,
            (own->waits.count++ - index) * sizeof(wait));
    own->waits.items[index] = wait;
    *signal_of(lanes, &wait) |= STEP_SIGNALS;
}

START_TEST(random_schedules_are_sound_and_need_every_event)
{
    unsigned seed = (unsigned)suite_seed();
    size_t events = 0;
    for (int round = 0; round < 300; round++) {
        struct sample sample;
        struct error error;
        random_sample(&sample, &seed);
        for (uint32_t lane = 0; lane < sample.lanes->count; lane++)
            for (size_t i = 0; i < sample.lanes->items[lane].waits.count; i++, events++) {
                struct lane_wait wait = sample.lanes->items[lane].waits.items[i];
                remove_event(sample.lanes, lane, i);
                assert_quietly(!lanes_verify(&sample.input, sample.lanes, &error));
                assert_quietly(strstr(error.message, "nothing covers the edge"));
                insert_event(sample.lanes, lane, i, wait);
            }
        assert_succeeds(lanes_verify(&sample.input, sample.lanes, &error));
        struct lanes *best = lanes_search(&sample.input, 3);
        assert_succeeds(lanes_verify(&sample.input, best, &error));
        lanes_destroy(best);
        end(&sample);
    }
    ck_assert_uint_gt(events, 1000);
}
END_TEST

START_TEST(the_verifier_names_each_kind_of_damage)
{
    static const char *const complaints[] = {
        "has no signal",  "has no wait",   "deadlocks",      "placed twice", "in no lane",
        "nothing covers", "has no signal", "misplaced wait", "wrong class",  "out of order"};
    for (size_t damage = 0; damage < COUNT_OF(complaints); damage++) {
        struct sample sample;
        from_text(&sample, 7, "ab ac bd cd de");
        sample.blocking[5] = sample.blocking[6] = true;
        schedule(&sample, 2);
        assert_lanes(sample.lanes, "Ab|cde|fg", 2);
        struct lane *lanes = sample.lanes->items;
        uint32_t *second = lanes[1].steps.items;
        if (damage == 0)
            lanes[0].steps.items[0] &= ~STEP_SIGNALS;
        else if (damage == 1)
            second[0] |= STEP_SIGNALS;
        else if (damage == 2)
            insert_event(sample.lanes, 0, 0, (struct lane_wait){1, 1, 2});
        else if (damage == 3)
            second[2] = second[0];
        else if (damage == 4)
            lanes[1].steps.count--;
        else if (damage == 5)
            memcpy(second + 1, (uint32_t[]){4, 3}, 2 * sizeof(*second));
        else if (damage == 6)
            lanes[1].waits.items[0].lane = 77;
        else if (damage == 7)
            lanes[1].waits.items[1].step = 9;
        else if (damage == 8)
            lanes[2].kind = LANE_COMPUTE;
        else
            memcpy(lanes[2].steps.items, (uint32_t[]){6, 5}, 2 * sizeof(*second));
        struct error error;
        assert_fails(lanes_verify(&sample.input, sample.lanes, &error), complaints[damage]);
        end(&sample);
    }
}
END_TEST

SUITE(a_chain_takes_one_lane_and_a_diamond_two_events, costs_balance_the_lanes,
      a_search_beats_longest_first_where_that_packs_badly,
      a_source_comes_just_before_its_first_user,
      blocking_tasks_keep_their_order_on_a_lane_of_their_own,
      random_schedules_are_sound_and_need_every_event, the_verifier_names_each_kind_of_damage)
