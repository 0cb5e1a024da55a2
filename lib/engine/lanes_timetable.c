#include "engine/lanes_timetable.h"

#include "base/clock.h"
#include "base/macros.h"
#include "engine/tuner.h"

enum {
    /* A task's cost is the least of this many timings, as an interrupt only ever adds time. */
    TIMED_RUNS = 2,
    /* Tasks shorter than this on average are taken to be equal: the clock would drown them. */
    SHORTEST_TIMED_NS = 200,
    /* When nearly all costs are within this fraction of the mean, those count as the mean, or
     * noise would scatter a regular graph's lanes. */
    NOISE_DIVISOR = 6,
    /* The least that a step of a lane costs, in nanoseconds. */
    STEP_NS = 4,
    CLOCK_TRIALS = 8,
};

void timetable_release(struct timetable *table)
{
    if (!table || atomic_fetch_sub(&table->references, 1) != 1)
        return;
    lanes_destroy(table->lanes);
    free(atomic_load(&table->spare));
    free(table->times);
    free(table);
}

static bool is_near(uint64_t time, uint64_t mean)
{
    return MAX(time, mean) - MIN(time, mean) <= mean / NOISE_DIVISOR;
}

static void use_times(struct lanes_input *input, const uint64_t *times, uint64_t mean)
{
    uint32_t count = graph_task_count(input->graph);
    uint32_t odd = 0;
    for (uint32_t task = 0; task < count; task++)
        odd += !is_near(times[task], mean);
    bool even = odd <= count / NOISE_DIVISOR;
    for (uint32_t task = 0; task < count; task++)
        input->costs[task] = even && is_near(times[task], mean) ? mean : times[task];
}

/* Takes the clock's own time out of each timing, which would otherwise make a lane of many short
 * tasks look longer than it is. Gives the mean. */
static uint64_t correct_times(uint64_t *times, uint32_t count)
{
    uint64_t reading = UINT64_MAX;
    for (int trial = 0; trial < CLOCK_TRIALS; trial++) {
        uint64_t began = clock_now();
        uint64_t ended = began;
        for (int read = 0; read < CLOCK_TRIALS; read++)
            ended = clock_now();
        reading = MIN(reading, (ended - began) / CLOCK_TRIALS);
    }
    uint64_t total = 0;
    for (uint32_t task = 0; task < count; task++) {
        times[task] = MAX(times[task], reading + STEP_NS) - reading;
        total += times[task];
    }
    return total / MAX(count, 1U);
}

/* Plans from `times` if they are given, else from hints and the mean. */
static struct timetable *timetable_create(const struct frame *frame, const uint64_t *times,
                                          uint64_t mean)
{
    const struct plan_unit *unit = frame->unit;
    struct timetable *table = calloc(1, sizeof(*table));
    struct lanes_input input;
    if (lanes_input_init(&input, unit, mean ? mean : LANES_USUAL_NS) && table) {
        if (times)
            use_times(&input, times, mean);
        for (uint32_t task = 0; task < unit->task_count; task++)
            table->longest_ns = MAX(table->longest_ns, input.costs[task]);
        table->lanes =
            (times ? lanes_search : lanes_create)(&input, frame->run->engine->worker_count);
    }
    lanes_input_fini(&input);
    if (!table || !table->lanes) {
        free(table);
        return NULL;
    }
    table->tuner = tuner_of(frame);
    table->mean_ns = mean;
    table->references = 1;
    return table;
}

static void install(struct tuner *tuner, const struct frame *frame, struct timetable *table)
{
    struct timetable **slot = &tuner->timetables[frame->unit->index];
    timetable_release(*slot);
    *slot = table;
}

static void begin_timing(struct timetable *table, uint32_t task_count)
{
    table->times = malloc(((size_t)task_count + 1) * sizeof(*table->times));
    if (!table->times)
        return;
    memset(table->times, 0xff, task_count * sizeof(*table->times));
    table->timings_left = TIMED_RUNS;
}

struct timetable *timetable_acquire(const struct frame *frame, uint64_t task_ns, uint64_t **times)
{
    const struct plan_unit *unit = frame->unit;
    struct tuner *tuner = tuner_of(frame);
    pthread_mutex_lock(&tuner->lock);
    uint32_t era = tuner->trials.era;
    uint64_t work = frame->run->tuned == DISPATCH_LANES
                        ? trials_work(&tuner->trials, frame->run->engine->worker_count)
                        : 0;
    pthread_mutex_unlock(&tuner->lock);

    pthread_mutex_lock(&tuner->planning);
    struct timetable *table = tuner->timetables[unit->index];
    if (!table || table->era != era) {
        uint64_t mean = work ? MAX(work / unit->task_count, UINT64_C(1)) : task_ns;
        table = timetable_create(frame, NULL, mean);
        install(tuner, frame, table);
        if (table)
            table->era = era;
        if (table && (mean == 0 || mean >= SHORTEST_TIMED_NS))
            begin_timing(table, unit->task_count);
    }
    *times = NULL;
    if (table) {
        atomic_fetch_add(&table->references, 1);
        if (table->timings_left && !table->lent && frame->position == 0) {
            table->lent = true;
            *times = table->times;
        }
    }
    pthread_mutex_unlock(&tuner->planning);
    return table;
}

void timetable_learn(struct timetable *table, const struct frame *frame)
{
    struct tuner *tuner = table->tuner;
    pthread_mutex_lock(&tuner->planning);
    table->lent = false;
    if (frame && --table->timings_left == 0 && tuner->timetables[frame->unit->index] == table) {
        uint64_t mean = correct_times(table->times, frame->unit->task_count);
        struct timetable *better =
            timetable_create(frame, mean < SHORTEST_TIMED_NS / 2 ? NULL : table->times, mean);
        if (better) {
            better->era = table->era;
            install(tuner, frame, better);
        }
    }
    pthread_mutex_unlock(&tuner->planning);
}
