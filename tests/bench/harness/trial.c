#include "harness/trial.h"

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "harness/bench.h"
#include "pool/tuning.h"

#include <limits.h>
#include <malloc.h>
#include <math.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum {
    SETTLING_RUNS = 8,
    LAUNCH_BATCH = 1000,
    JITTER_FACTOR = 10,
    CALIBRATION_STEPS = 200000
};

enum {
    WARM_BLOCK = 1 << 20
};

struct thread_tally {
    alignas(POOL_LINE) uint64_t tasks;
    uint64_t state; /* of spin() */
};

struct trial_track {
    struct workload workload;
    const struct shape *shape;
    uint32_t *steps;       /* how long each task spins */
    _Atomic uint32_t *ran; /* the last run in which each task ran */
    uint32_t run;          /* written only between runs, and only if a body reads it */
    _Atomic bool misordered;

    alignas(POOL_LINE) const struct runtime *runtime;
    void *self;
    uint32_t threads;
    double step_ns;
    void *graph; /* kept between trials of the same work */
    struct trial trial;
    struct outcome outcome;
    _Atomic uint32_t tally_count;
    struct thread_tally tallies[POOL_MAX_WORKERS + 2];
};

static struct trial_track *track_of(struct workload *workload)
{
    return container_of(workload, struct trial_track, workload);
}

/* Counted work, since a clock read costs more than the shortest tasks. Each step needs the last,
 * in this task or the one before, so a core can overlap none of it. */
static inline void spin(uint64_t *state, uint32_t steps)
{
    uint64_t value = *state;
    for (; steps > 0; steps--) {
        value *= value | 1;
        __asm__ volatile("" : "+r"(value));
    }
    *state = value;
}

static struct thread_tally *own_tally(struct trial_track *track)
{
    static _Thread_local struct thread_tally *tally;
    if (unlikely(!tally))
        tally = &track->tallies[atomic_fetch_add(&track->tally_count, 1)];
    return tally;
}

static void empty_body(struct workload *workload, uint32_t task)
{
    (void)workload;
    (void)task;
}

static void counting_body(struct workload *workload, uint32_t task)
{
    (void)task;
    own_tally(track_of(workload))->tasks++;
}

static void spinning_body(struct workload *workload, uint32_t task)
{
    struct trial_track *track = track_of(workload);
    struct thread_tally *tally = own_tally(track);
    spin(&tally->state, track->steps[task]);
    tally->tasks++;
}

static void jittery_body(struct workload *workload, uint32_t task)
{
    struct trial_track *track = track_of(workload);
    struct thread_tally *tally = own_tally(track);
    bool slow = shape_mix((uint64_t)track->run << 32 | task) & 1;
    spin(&tally->state, track->steps[task] * 2 * (slow ? JITTER_FACTOR : 1) / (JITTER_FACTOR + 1));
    tally->tasks++;
}

static void checking_body(struct workload *workload, uint32_t task)
{
    struct trial_track *track = track_of(workload);
    const struct shape *shape = track->shape;
    bool right = true;
    for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
        right &= atomic_load(&track->ran[shape->parents[edge]]) == track->run;
    if (atomic_exchange(&track->ran[task], track->run) != track->run - 1 || !right)
        track->misordered = true;
}

static double calibrate(void)
{
    double least = INFINITY;
    uint64_t state = 1;
    for (int i = 0; i < 5; i++) {
        uint64_t start = clock_now();
        spin(&state, CALIBRATION_STEPS);
        least = fmin(least, (double)(clock_now() - start) / CALIBRATION_STEPS);
    }
    return least;
}

struct trial_track *track_create(const struct runtime *runtime,
                                 const struct runtime_options *options, const struct shape *shape)
{
    struct trial_track *track = mem_must(aligned_alloc(POOL_LINE, sizeof(*track)));
    memset(track, 0, sizeof(*track));
    track->shape = shape;
    track->steps = mem_array(uint32_t, shape->count);
    track->ran = mem_array(_Atomic uint32_t, shape->count);
    track->runtime = runtime;
    track->threads = options->threads;
    track->step_ns = calibrate();
    track->self = runtime->open(options);
    return track;
}

static void drop_graph(struct trial_track *track)
{
    if (track->graph)
        track->runtime->drop(track->self, track->graph);
    track->graph = NULL;
}

static void build_graph(struct trial_track *track)
{
    struct checked_work *work = track->trial.work;
    track->graph =
        track->runtime->build(track->self, track->shape, work ? &work->workload : &track->workload);
}

static void run_checked(struct trial_track *track)
{
    track->run++;
    track->runtime->run(track->self, track->graph);
    for (uint32_t task = 0; task < track->shape->count; task++)
        if (track->ran[task] != track->run || track->misordered)
            bench_fail("%s: a task did not run once and after its parents", track->shape->name);
}

static void reset_peak_memory(void)
{
    FILE *file = fopen("/proc/self/clear_refs", "we");
    if (!file || fputs("5", file) < 0 || fclose(file) != 0)
        bench_fail("can't reset the peak of resident memory");
}

/* From here on every runtime builds on pages that are already mapped, and free() merges blocks at
 * once instead of leaving that to the next, timed, build. */
static void warm_heap(size_t size)
{
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_MXFAST, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_TOP_PAD, 64 << 20);
    size_t count = size / WARM_BLOCK + 1;
    char **blocks = mem_array(char *, count);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = mem_must(malloc(WARM_BLOCK));
        explicit_bzero(blocks[i], WARM_BLOCK);
    }
    for (size_t i = 0; i < count; i++)
        free(blocks[i]);
    free(blocks);
}

static void check(struct trial_track *track)
{
    track->workload = (struct workload){.body = checking_body};
    track->run = 0;
    for (uint32_t task = 0; task < track->shape->count; task++)
        track->ran[task] = 0;
    malloc_trim(0);
    reset_peak_memory();
    uint64_t before = bench_memory(getpid(), "VmRSS");
    build_graph(track);
    run_checked(track);
    track->outcome.peak_bytes = (double)bench_memory(getpid(), "VmHWM") - (double)before;
    for (uint32_t run = 1; run < track->trial.check_runs; run++)
        run_checked(track);
    drop_graph(track);
    warm_heap((size_t)fmax(track->outcome.peak_bytes, 0));
}

static void set_work(struct trial_track *track)
{
    const struct trial *trial = &track->trial;
    const struct shape *shape = track->shape;
    if (trial->task_ns == 0) {
        track->workload = (struct workload){.body = empty_body, .empty = true};
        return;
    }
    track->workload = (struct workload){.body = trial->jitter ? jittery_body : spinning_body};
    double total = 0;
    for (uint32_t task = 0; shape->seconds && task < shape->count; task++)
        total += shape->seconds[task];
    for (uint32_t task = 0; task < shape->count; task++) {
        double weight =
            shape->seconds && total > 0 ? shape->seconds[task] * shape->count / total : 1;
        track->steps[task] = (uint32_t)lround(weight * trial->task_ns / track->step_ns);
    }
}

/* The time of one repeat. */
static uint64_t repeat(struct trial_track *track)
{
    if (track->trial.mode == TRIAL_FIRST)
        drop_graph(track);
    if (track->trial.jitter)
        track->run++;
    uint64_t start = clock_now();
    if (track->trial.mode == TRIAL_LAUNCH) {
        for (int i = 0; i < LAUNCH_BATCH; i++)
            track->runtime->launch(track->self, &track->workload);
        return clock_now() - start;
    }
    if (!track->graph)
        build_graph(track);
    track->runtime->run(track->self, track->graph);
    return clock_now() - start;
}

/* The tasks of the least busy of the runtime's threads, since the last call. */
static uint64_t least_tally(struct trial_track *track)
{
    uint64_t least = UINT64_MAX;
    uint32_t busy = 0;
    for (uint32_t i = 0; i < track->tally_count; i++) {
        uint64_t tasks = track->tallies[i].tasks;
        track->tallies[i].tasks = 0;
        busy += tasks > 0;
        least = tasks ? MIN(least, tasks) : least;
    }
    return busy < track->threads ? 0 : least;
}

/* The quickest of a few passes, so that a disturbed one flatters nobody's efficiency. */
static double time_serially(struct trial_track *track)
{
    void (*volatile body)(struct workload *, uint32_t) = track->workload.body;
    uint32_t count = track->shape->seconds ? track->shape->count : MIN(track->shape->count, 500U);
    uint64_t least = UINT64_MAX;
    for (int pass = 0; pass < 3; pass++) {
        uint64_t start = clock_now();
        for (uint32_t task = 0; task < count; task++)
            body(&track->workload, task);
        least = MIN(least, clock_now() - start);
    }
    return (double)least * track->shape->count / count;
}

static void time_repeats(struct trial_track *track)
{
    const struct trial *trial = &track->trial;
    if (trial->mode == TRIAL_LAUNCH)
        track->workload = (struct workload){.body = counting_body};
    else if (!track->graph)
        set_work(track);
    if (trial->mode == TRIAL_RERUN && !track->graph) {
        uint64_t spent = 0;
        /* Up to three times as many if they are short, and fewer only if they are very long. */
        for (int run = 0;
             run < 3 * SETTLING_RUNS && spent <= (run < SETTLING_RUNS ? 16 : 4) * trial->measure_ns;
             run++)
            spent += repeat(track);
    }
    (void)least_tally(track);
    if (trial->work)
        trial->work->clear(trial->work);
    uint64_t spent = 0;
    uint64_t repeats = 0;
    do {
        spent += repeat(track);
        repeats++;
    } while (spent < trial->measure_ns);
    if (trial->work && !trial->work->is_right(trial->work))
        bench_fail("%s: a wrong answer", track->shape->name);
    double least = (double)least_tally(track);
    track->outcome.run_ns = (double)spent / (trial->mode == TRIAL_LAUNCH ? least : (double)repeats);
    track->outcome.least_share = least / (double)(repeats * track->shape->count);
    if (trial->task_ns > 0)
        track->outcome.serial_ns = time_serially(track);
}

struct trial_request {
    struct trial_track *track;
    const struct trial *trial;
};

static void measure(void *argument)
{
    const struct trial_request *request = argument;
    struct trial_track *track = request->track;
    const struct trial *trial = request->trial;
    if (trial->mode != TRIAL_RERUN || track->trial.mode != TRIAL_RERUN ||
        trial->task_ns != track->trial.task_ns || trial->jitter != track->trial.jitter)
        drop_graph(track);
    track->trial = *trial;
    track->outcome = (struct outcome){0};
    if (trial->mode == TRIAL_CHECK)
        check(track);
    else
        time_repeats(track);
}

struct outcome track_measure(struct trial_track *track, const struct trial *trial)
{
    track->runtime->host(track->self, measure, &(struct trial_request){track, trial});
    return track->outcome;
}
