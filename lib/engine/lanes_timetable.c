#include "engine/lanes_timetable.h"

#include "base/macros.h"
#include "engine/tuner.h"

enum {
    /* A task's cost is the least of this many timings, as an interrupt only ever adds time. */
    TIMED_RUNS = 2,
    /* Tasks shorter than this on average are taken to be equal: the clock would drown them. */
    SHORTEST_TIMED_NS = 200,
    /* Costs within this fraction of the mean count as the mean, or noise would scatter lanes. */
    NOISE_DIVISOR = 6,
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

static void use_times(struct lanes_input *input, const uint64_t *times, uint64_t mean)
{
    for (uint32_t task = 0; task < graph_task_count(input->graph); task++) {
        uint64_t off = MAX(times[task], mean) - MIN(times[task], mean);
        input->costs[task] = MAX(off <= mean / NOISE_DIVISOR ? mean : times[task], UINT64_C(1));
    }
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
        table->lanes = lanes_create(&input, frame->run->engine->worker_count);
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
    table->longest_ns = MAX(table->longest_ns, table->mean_ns * task_count); /* for all we know */
}

struct timetable *timetable_acquire(const struct frame *frame, uint64_t **times)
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
        uint64_t mean = work ? MAX(work / unit->task_count, UINT64_C(1)) : 0;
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
        if (table->timings_left && !table->lent) {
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
        uint32_t count = frame->unit->task_count;
        uint64_t total = 0;
        for (uint32_t task = 0; task < count; task++)
            total += table->times[task];
        uint64_t mean = MAX(total / MAX(count, 1U), UINT64_C(1));
        struct timetable *better =
            timetable_create(frame, mean < SHORTEST_TIMED_NS / 2 ? NULL : table->times, mean);
        if (better) {
            better->era = table->era;
            install(tuner, frame, better);
        }
    }
    pthread_mutex_unlock(&tuner->planning);
}
