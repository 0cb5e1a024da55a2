/* How short tasks can be and still pay: METG (Slaughter et al., Task Bench, SC20), an empty
 * parallel loop, recorded workflows at a microsecond a task, and costs that change between runs. */
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "harness/chart.h"
#include "harness/lineup.h"

#include <math.h>
#include <stdio.h>

enum {
    STENCIL_STEPS = 1000,
    JITTER_TASKS = 512,
    CHART_ROUNDS = 5
};

#define SHORTEST_NS 4.0
#define LONGEST_NS 64000.0
#define TRACE_TASK_NS 1000.0
#define FIRST_GUESS_NS 500.0

struct point {
    double task_ns;    /* as measured in a plain loop */
    double efficiency; /* serial time / (workers x wall time) */
    bool shared;       /* each worker ran two thirds of its part: a third of all, with two */
};

static struct point measure_point(struct entrant *entrant, double task_ns)
{
    struct lineup *lineup = entrant->lineup;
    struct trial trial = lineup->trial;
    trial.task_ns = task_ns;
    struct outcome outcome = entrant_measure(entrant, &trial);
    return (struct point){outcome.serial_ns / lineup->shape->count,
                          outcome.serial_ns / (entrant->threads * outcome.run_ns),
                          outcome.least_share * entrant->threads >= 2.0 / 3};
}

static bool pays(struct point point)
{
    return point.shared && point.efficiency >= 0.5;
}

/* A point that fails is tried again, as noise can only ever spoil one. */
static struct point try_point(struct entrant *entrant, double task_ns)
{
    struct point point = measure_point(entrant, task_ns);
    return pays(point) || point.efficiency < 0.4 ? point : measure_point(entrant, task_ns);
}

/* Doubles or halves the task until one length pays and the next doesn't, then bisects. */
static double metg(void *context)
{
    struct entrant *entrant = context;
    struct point good = {.task_ns = NAN};
    double passing = INFINITY;
    double failing = 0;
    double length = FIRST_GUESS_NS;
    while (passing > 1.1 * failing && length >= SHORTEST_NS && length <= LONGEST_NS) {
        struct point point = try_point(entrant, length);
        if (isnan(point.efficiency) || entrant->lineup->trial.measure_ns == 0)
            return pays(point) ? point.task_ns : NAN; /* a smoke run tries one point */
        if (pays(point)) {
            good = point;
            passing = length;
        } else {
            failing = length;
        }
        length = isinf(passing) ? 2 * length : failing == 0 ? length / 2 : sqrt(passing * failing);
    }
    return good.task_ns;
}

static void compare(struct bench *bench, const struct bench_case *spec, const struct shape *shape,
                    struct trial trial, unsigned libraries, double (*sample)(void *))
{
    if (!bench_wants(bench, spec->name))
        return;
    struct lineup *lineup = lineup_create(bench, shape);
    lineup->trial = trial;
    lineup_compare(bench, spec, lineup,
                   entrant_contender(&lineup->entrants[ENTRANT_TASKLOOM], sample), libraries,
                   sample);
    lineup_destroy(lineup);
}

static struct trial timed(const struct bench *bench, enum trial_mode mode, double task_ns,
                          uint64_t milliseconds)
{
    return (struct trial){.mode = mode,
                          .task_ns = task_ns,
                          .measure_ns =
                              bench_size(bench, 2 * milliseconds, milliseconds, 0) * MILLISECOND};
}

static struct shape *stencil(const struct bench *bench, uint32_t width)
{
    char kind[32];
    (void)snprintf(kind, sizeof(kind), "stencil%u", width);
    return shape_create(kind,
                        width * (uint32_t)bench_size(bench, STENCIL_STEPS, STENCIL_STEPS, 20));
}

static void metg_cases(struct bench *bench, uint32_t width)
{
    struct shape *shape = stencil(bench, width);
    char name[200];
    (void)snprintf(name, sizeof(name), "metg/%s", shape->name);
    compare(bench, &(struct bench_case){.name = name, .unit = "ns", .target = 3, .mean_target = 4},
            shape, timed(bench, TRIAL_RERUN, 0, 10), LINEUP_PARALLEL, metg);
    (void)snprintf(name, sizeof(name), "metg-first/%s", shape->name);
    compare(bench, &(struct bench_case){.name = name, .unit = "ns", .target = 2}, shape,
            timed(bench, TRIAL_FIRST, 0, 10), LINEUP_PARALLEL, metg);
    shape_destroy(shape);
}

static double run_nanoseconds(void *context)
{
    struct entrant *entrant = context;
    return entrant_measure(entrant, &entrant->lineup->trial).run_ns;
}

static double run_microseconds(void *context)
{
    return run_nanoseconds(context) / 1000;
}

/* The share of a workflow's work that no schedule can avoid waiting for. */
static double least_share_of_work(const struct shape *shape, uint32_t workers)
{
    uint32_t *order = shape_order(shape);
    double *ends = mem_array(double, shape->count);
    double work = 0;
    double span = 0;
    for (uint32_t i = 0; i < shape->count; i++) {
        uint32_t task = order[i];
        for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
            ends[task] = fmax(ends[task], ends[shape->parents[edge]]);
        ends[task] += shape->seconds[task];
        work += shape->seconds[task];
        span = fmax(span, ends[task]);
    }
    free(ends);
    free(order);
    return fmax(1.0 / workers, span / work);
}

static void note_floor(struct bench *bench, const char *name, const struct shape *shape)
{
    struct lineup *lineup = lineup_create(bench, shape);
    struct entrant *ours = &lineup->entrants[ENTRANT_TASKLOOM];
    struct trial trial = {.mode = TRIAL_RERUN, .task_ns = TRACE_TASK_NS};
    double work_us = entrant_measure(ours, &trial).serial_ns / 1000;
    bench_note("%s: no schedule can take under %.1f us", name,
               work_us * least_share_of_work(shape, ours->threads));
    lineup_destroy(lineup);
}

static void trace_case(const struct shape *shape, void *context)
{
    struct bench *bench = context;
    char name[200];
    (void)snprintf(name, sizeof(name), "trace/%s", shape->name);
    compare(bench,
            &(struct bench_case){
                .name = name, .unit = "us", .target = 1, .mean_target = 1.2, .rounds = 11},
            shape, timed(bench, TRIAL_RERUN, TRACE_TASK_NS, 8), LINEUP_ALL, run_microseconds);
    if (bench_options(bench)->verbose && bench_wants(bench, name))
        note_floor(bench, name, shape);
}

static void chart_panel(struct bench *bench, const struct shape *shape, struct chart_panel *panel)
{
    static const enum entrant_id ids[CHART_SERIES] = {ENTRANT_TASKLOOM, ENTRANT_TASKFLOW,
                                                      ENTRANT_ONETBB, ENTRANT_OPENMP};
    struct lineup *lineup = lineup_create(bench, shape);
    lineup->trial = timed(bench, TRIAL_RERUN, 0, 12);
    (void)snprintf(panel->title, sizeof(panel->title), "%s, run again", shape->name);
    uint64_t rounds = bench_size(bench, CHART_ROUNDS, 3, 1);
    for (size_t step = 0; step < CHART_POINTS; step++) {
        double lengths[CHART_SERIES][CHART_ROUNDS];
        double efficiencies[CHART_SERIES][CHART_ROUNDS];
        for (uint64_t round = 0; round < rounds; round++)
            for (size_t i = 0; i < CHART_SERIES; i++) {
                struct point point = measure_point(&lineup->entrants[ids[i]], chart_length(step));
                lengths[i][round] = point.task_ns;
                efficiencies[i][round] = point.efficiency;
            }
        for (size_t i = 0; i < CHART_SERIES; i++) {
            struct chart_series *series = &panel->series[i];
            (void)snprintf(series->name, sizeof(series->name), "%s", lineup->entrants[ids[i]].name);
            series->task_ns[step] = bench_quantile(lengths[i], rounds, 0.5);
            series->efficiency[step] = bench_quantile(efficiencies[i], rounds, 0.5);
        }
    }
    lineup_destroy(lineup);
}

static void draw_chart(struct bench *bench, const char *path)
{
    static const uint32_t widths[] = {2, 16};
    struct chart_panel panels[COUNT_OF(widths)];
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        struct shape *shape = stencil(bench, widths[i]);
        chart_panel(bench, shape, &panels[i]);
        shape_destroy(shape);
    }
    chart_write(path, panels, COUNT_OF(panels));
}

static void grain_suite(struct bench *bench)
{
    const struct bench_options *options = bench_options(bench);
    lineup_note_missing();
    metg_cases(bench, 2);
    metg_cases(bench, 16);

    struct shape *shape = shape_create("stencil16", JITTER_TASKS);
    compare(bench, &(struct bench_case){.name = "parallel-for", .unit = "ns", .target = 2}, shape,
            timed(bench, TRIAL_LAUNCH, 0, 30), 1 << ENTRANT_OPENMP, run_nanoseconds);
    struct trial jitter = timed(bench, TRIAL_RERUN, 20000, 80);
    jitter.jitter = true;
    compare(bench,
            &(struct bench_case){.name = "jitter", .unit = "us", .target = 0.95, .rounds = 7},
            shape, jitter, LINEUP_ALL, run_microseconds);
    shape_destroy(shape);

    if (options->traces)
        shape_each_trace(options->traces, trace_case, bench);
    else if (bench_wants(bench, "trace"))
        bench_note("the trace/ cases need --traces DIR, a folder of WfFormat files");
    if (options->chart && bench_wants(bench, "chart"))
        draw_chart(bench, options->chart);
}

BENCH_SUITE("grain", grain_suite)
