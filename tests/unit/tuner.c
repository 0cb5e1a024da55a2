#include "engine/tuner_trials.h"

#include "support/suite.h"

enum {
    ALL = 1 << DISPATCH_SERIAL | 1 << DISPATCH_STEALING | 1 << DISPATCH_LANES,
    TASKS = 1000
};

struct tally {
    unsigned runs[DISPATCH_LANES + 1];
    uint64_t spent;
};

/* Runs a plan whose dispatchers take these many microseconds. */
static struct tally play(struct trials *trials, unsigned runs, double serial, double stealing,
                         double lanes)
{
    const double times[] = {0, serial, stealing, lanes};
    struct tally tally = {0};
    for (unsigned run = 0; run < runs; run++) {
        enum graph_dispatch dispatch = trials_choose(trials);
        uint64_t time = (uint64_t)(times[dispatch] * 1000);
        trials_record(trials, dispatch, time);
        tally.runs[dispatch]++;
        tally.spent += time;
    }
    return tally;
}

START_TEST(the_fastest_dispatcher_wins_within_a_few_runs)
{
    for (enum graph_dispatch best = DISPATCH_SERIAL; best <= DISPATCH_LANES; best++) {
        struct trials trials;
        trials_init(&trials, TASKS, 0, ALL);
        double times[] = {0, 200, 200, 200};
        times[best] = 150;
        ck_assert_int_eq(trials_choose(&trials), DISPATCH_SERIAL);
        play(&trials, 7, times[1], times[2], times[3]);
        ck_assert_int_eq(trials.champion, best);
    }
}
END_TEST

START_TEST(losers_are_tried_again_but_cost_little)
{
    struct trials trials;
    trials_init(&trials, TASKS, 0, ALL);
    struct tally tally = play(&trials, 50000, 100, 900, 110);
    ck_assert_uint_lt(tally.spent, 50000 * 100000ULL * 102 / 100);
    tally = play(&trials, 5000, 100, 900, 110);
    ck_assert_uint_gt(tally.runs[DISPATCH_STEALING], 0);
    play(&trials, 5000, 100, 50, 110);
    ck_assert_int_eq(trials.champion, DISPATCH_STEALING);
}
END_TEST

START_TEST(a_change_of_costs_reopens_the_question_at_once)
{
    struct trials trials;
    trials_init(&trials, TASKS, 0, ALL);
    play(&trials, 5000, 10, 300, 200);
    uint32_t era = trials.era;
    play(&trials, 12, 1000, 700, 520);
    ck_assert_int_eq(trials.champion, DISPATCH_LANES);
    ck_assert_uint_gt(trials.era, era);
}
END_TEST

START_TEST(one_disturbed_run_changes_nothing)
{
    struct trials trials;
    trials_init(&trials, TASKS, 0, ALL);
    play(&trials, 10, 200, 300, 100);
    trials_record(&trials, DISPATCH_LANES, 5000000);
    play(&trials, 10, 200, 300, 100);
    ck_assert_int_eq(trials.champion, DISPATCH_LANES);
    ck_assert_uint_eq(trials.era, 0);
}
END_TEST

START_TEST(a_disturbed_challenger_soon_gets_a_second_chance)
{
    struct trials trials;
    trials_init(&trials, TASKS, 0, ALL);
    play(&trials, 7, 200, 300, 50000);
    ck_assert_int_eq(trials.champion, DISPATCH_SERIAL);
    play(&trials, 24, 200, 300, 100);
    ck_assert_int_eq(trials.champion, DISPATCH_LANES);
}
END_TEST

START_TEST(no_challenge_comes_unless_it_can_pay)
{
    struct trials trials;
    trials_init(&trials, 10, 0, ALL);
    ck_assert_uint_eq(play(&trials, 1000, 1, 9, 9).runs[DISPATCH_SERIAL], 1000);
    trials_init(&trials, 1000000, 0, ALL);
    ck_assert_uint_eq(play(&trials, 10, 2000, 9000, 9000).runs[DISPATCH_SERIAL], 10);
    trials_init(&trials, TASKS, 0, ALL);
    ck_assert_uint_eq(play(&trials, 1000, 20000, 20000, 30000).runs[DISPATCH_SERIAL], 1);
    trials_init(&trials, TASKS, 0, ALL & ~(1U << DISPATCH_LANES));
    ck_assert_uint_eq(play(&trials, 1000, 200, 150, 1).runs[DISPATCH_LANES], 0);
}
END_TEST

SUITE(the_fastest_dispatcher_wins_within_a_few_runs, losers_are_tried_again_but_cost_little,
      a_change_of_costs_reopens_the_question_at_once, one_disturbed_run_changes_nothing,
      a_disturbed_challenger_soon_gets_a_second_chance, no_challenge_comes_unless_it_can_pay)
