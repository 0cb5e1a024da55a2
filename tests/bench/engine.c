/* The engine in process, against the task libraries, on a million empty tasks of each shape. */
#include "base/clock.h"
#include "base/macros.h"
#include "harness/lineup.h"

#include <stdio.h>

static const struct measure {
    const char *group;
    bool shuffled;
    enum trial_mode mode;
    enum entrant_id ours;
    unsigned libraries;
    double target, mean_target;
} measures[] = {
    /* OpenMP has no graph to weigh: its tasks and edges stay in the caller's own arrays. */
    {"memory", false, TRIAL_CHECK, ENTRANT_TASKLOOM, LINEUP_ALL & ~(1 << ENTRANT_OPENMP), 2, 3},
    {"first", false, TRIAL_FIRST, ENTRANT_TASKLOOM, LINEUP_ALL, 2, 3},
    {"rerun", false, TRIAL_RERUN, ENTRANT_TASKLOOM, LINEUP_ALL, 5, 10},
    {"stealing", false, TRIAL_RERUN, ENTRANT_TASKLOOM_STEALING, LINEUP_PARALLEL, 1, 2},
    {"shuffled/first", true, TRIAL_FIRST, ENTRANT_TASKLOOM, LINEUP_ALL, 0, 0},
};

static void measure_shape(struct bench *bench, const struct shape *shape, bool shuffled)
{
    struct lineup *lineup = lineup_create(bench, shape);
    for (const struct measure *measure = measures; measure < measures + COUNT_OF(measures);
         measure++) {
        if (measure->shuffled != shuffled)
            continue;
        char name[200];
        (void)snprintf(name, sizeof(name), "%s/%s", measure->group, shape->name);
        bool memory = measure->mode == TRIAL_CHECK;
        double (*sample)(void *) = memory ? entrant_memory : entrant_time;
        struct bench_case spec = {.name = name,
                                  .unit = memory ? "B/task" : "ns/task",
                                  .target = measure->target,
                                  .mean_target = measure->mean_target,
                                  .rounds = memory ? 1 : 0};
        lineup->trial = (struct trial){.mode = measure->mode,
                                       .measure_ns = bench_size(bench, 50, 20, 0) * MILLISECOND};
        lineup_compare(bench, &spec, lineup,
                       entrant_contender(&lineup->entrants[measure->ours], sample),
                       measure->libraries, sample);
    }
    lineup_destroy(lineup);
}

static void engine_suite(struct bench *bench)
{
    lineup_note_missing();
    if (bench_options(bench)->effort == BENCH_QUICK)
        bench_note("a quick run has a quarter of the million tasks, and a twentieth when shuffled");
    for (size_t kind = 0; kind < SHAPE_KIND_COUNT; kind++) {
        struct shape *shape =
            shape_create(shape_kind(kind), (uint32_t)bench_size(bench, 1000000, 250000, 1000));
        measure_shape(bench, shape, false);
        shape_destroy(shape);
        shape = shape_create(shape_kind(kind), (uint32_t)bench_size(bench, 1000000, 50000, 1000));
        struct shape *shuffled = shape_shuffle(shape);
        measure_shape(bench, shuffled, true);
        shape_destroy(shuffled);
        shape_destroy(shape);
    }
}

BENCH_SUITE("engine", engine_suite)
