#include "engine/tuner_trials.h"

#include "base/macros.h"

enum {
    /* Preparing edges or lanes costs about this much for each task and input, in nanoseconds. */
    SET_UP_NS = 20,
    SET_UP_INPUT_NS = 4,
    /* A run shorter than this can't repay handing work to another core. */
    SHORTEST_SHARED_NS = 2000,
    /* Nor can tasks that are shorter than the other dispatchers' own work on each, and on
     * bringing its inputs from another core. */
    SHORTEST_TASK_NS = 8,
    SHORTEST_INPUT_NS = 12,
    /* With tasks longer than this, a serial start is only a late start. */
    LONGEST_SERIAL_TASK_NS = 5000,
    /* A challenger that is this many times slower than the champion gets no further runs. */
    HOPELESS_FACTOR = 3,
    WAKING_NS = 100000,
    /* The first run of a challenge finds cold caches and parked workers, and lanes spend it on
     * measuring costs. */
    CHALLENGE_RUNS = 3,
    /* One disturbed challenge must not shut a dispatcher out for good. */
    LONGEST_WAIT_RUNS = 4000,
};

#define NEVER UINT64_MAX

void trials_init(struct trials *trials, uint32_t task_count, uint32_t input_count, unsigned allowed)
{
    *trials = (struct trials){
        .champion = DISPATCH_SERIAL,
        .floor = SHORTEST_SHARED_NS + (uint64_t)task_count * SHORTEST_TASK_NS +
                 (uint64_t)input_count * SHORTEST_INPUT_NS,
        .ceiling = (uint64_t)task_count * LONGEST_SERIAL_TASK_NS,
        .set_up = (uint64_t)task_count * SET_UP_NS + (uint64_t)input_count * SET_UP_INPUT_NS};
    for (unsigned dispatch = DISPATCH_AUTO; dispatch <= DISPATCH_LANES; dispatch++)
        trials->due[dispatch] = allowed >> dispatch & 1 ? trials->set_up : NEVER;
}

/* The median of the last three, so that one disturbed run changes nothing. */
uint64_t trials_estimate(const struct trials *trials)
{
    const uint64_t *recent = trials->recent;
    return MAX(MIN(recent[0], recent[1]), MIN(MAX(recent[0], recent[1]), recent[2]));
}

uint64_t trials_work(const struct trials *trials, uint32_t workers)
{
    return trials_estimate(trials) * (trials->champion == DISPATCH_SERIAL ? 1 : workers);
}

enum graph_dispatch trials_choose(struct trials *trials)
{
    if (trials->challenger != DISPATCH_AUTO)
        return trials->challenger;
    if (trials->runs == 0 ||
        (trials->champion == DISPATCH_SERIAL && trials_estimate(trials) < trials->floor))
        return trials->champion;
    bool long_tasks = trials_estimate(trials) > trials->ceiling;
    if (long_tasks && trials->champion == DISPATCH_SERIAL)
        trials->champion = DISPATCH_STEALING;
    enum graph_dispatch next = trials->champion;
    uint64_t earliest = trials->spent + 1;
    for (enum graph_dispatch other = long_tasks ? DISPATCH_STEALING : DISPATCH_SERIAL;
         other <= DISPATCH_LANES; other++)
        if (other != trials->champion && trials->due[other] < earliest) {
            earliest = trials->due[other];
            next = other;
        }
    if (next != trials->champion) {
        trials->challenger = next;
        trials->challenge_runs = 0;
        trials->challenge_best = NEVER;
    }
    return next;
}

static void crown(struct trials *trials, enum graph_dispatch dispatch, uint64_t time)
{
    trials->champion = dispatch;
    trials->settled = time;
    for (size_t i = 0; i < TRIALS_WINDOW; i++)
        trials->recent[i] = time;
}

/* A loser waits until so many times its loss has been spent. A heavy first defeat may have been
 * another process's doing, so the second chance comes soon. */
static void put_off(struct trials *trials, enum graph_dispatch loser, uint64_t time, uint64_t best)
{
    static const uint64_t patience[] = {2, 32, 128, 256};
    trials->losses[loser] += trials->losses[loser] == 0 && time < best + best / 4;
    uint32_t losses = trials->losses[loser]++;
    uint64_t loss = MAX(time - MIN(time, best), best / 4);
    loss = CHALLENGE_RUNS * (losses == 0 ? MIN(loss, 2 * best) : loss);
    uint64_t wait = loss * patience[MIN(losses, COUNT_OF(patience) - 1)];
    trials->due[loser] = trials->spent + MIN(wait, best * LONGEST_WAIT_RUNS);
}

static void record_challenge(struct trials *trials, uint64_t time)
{
    enum graph_dispatch challenger = trials->challenger;
    uint64_t standard = trials_estimate(trials);
    uint64_t best = trials->challenge_best = MIN(trials->challenge_best, time);
    uint64_t allowance = trials->challenge_runs == 0 ? 2 * trials->set_up + WAKING_NS : 0;
    if (++trials->challenge_runs < CHALLENGE_RUNS && best <= HOPELESS_FACTOR * standard + allowance)
        return;
    trials->challenger = DISPATCH_AUTO;
    /* Best against best, with a margin so that noise doesn't swap equals. */
    if (best + best / 64 >= MIN(MIN(trials->recent[0], trials->recent[1]), trials->recent[2])) {
        put_off(trials, challenger, best, standard);
        return;
    }
    trials->losses[challenger] = 0;
    put_off(trials, trials->champion, standard, best);
    crown(trials, challenger, best);
}

/* When the champion's time has moved by half, what was learnt of the others is void. */
static void notice_change(struct trials *trials)
{
    uint64_t estimate = trials_estimate(trials);
    if (2 * estimate <= 3 * trials->settled && 2 * trials->settled <= 3 * estimate)
        return;
    trials->settled = estimate;
    trials->era++;
    for (size_t dispatch = DISPATCH_SERIAL; dispatch <= DISPATCH_LANES; dispatch++) {
        if (trials->due[dispatch] == NEVER)
            continue;
        uint64_t soon = trials->spent + MAX(trials->set_up, estimate * CHALLENGE_RUNS);
        trials->due[dispatch] = MIN(trials->due[dispatch], soon);
    }
}

void trials_record(struct trials *trials, enum graph_dispatch dispatch, uint64_t nanoseconds)
{
    trials->spent += nanoseconds;
    if (dispatch == trials->challenger) {
        record_challenge(trials, nanoseconds);
    } else if (dispatch == trials->champion) {
        if (trials->runs == 0)
            crown(trials, dispatch, nanoseconds);
        trials->recent[trials->runs++ % TRIALS_WINDOW] = nanoseconds;
        notice_change(trials);
    }
}
