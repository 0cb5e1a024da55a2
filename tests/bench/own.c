/* A user's own function, as a plugin's kernel through the library and a real daemon, against the
 * task libraries calling the same function in process. */
#include "base/clock.h"
#include "base/macros.h"
#include "harness/lineup.h"
#include "own/work.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

/* The least advantage of each shape, and of their geometric mean. */
struct own_target {
    double each, mean;
};

static const char every_shape[] = "chain fanout tree wavefront random stencil2 stencil16 "
                                  "layered2 layered4 layered8 layered16 layered32";
static const char some_shapes[] = "chain tree wavefront layered2 layered8";

/* Each row gives the cases again-SUFFIX/SHAPE and first-SUFFIX/SHAPE. */
static const struct own_row {
    const char *suffix;
    const char *shapes;
    uint32_t count, quick_count;
    struct own_options options;
    bool shuffled;
    struct own_target again, first;
} rows[] = {
    {"", every_shape, 100000, 100000, .again = {2, 5}, .first = {1, 2}},
    {"-128", every_shape, 128, 128, .again = {0, 2}, .first = {0, 1}},
    {"-1us", every_shape, 100000, 10000, .options.function = OWN_MIX_1US, .again = {0, 1.2},
     .first = {0, 1.1}},
    {"-private", every_shape, 100000, 100000, .options.private = true, .again = {0, 4},
     .first = {0, 1.5}},
    {"-private-128", every_shape, 128, 128, .options.private = true, .again = {0, 1}},
    {"-shuffled", every_shape, 100000, 20000, .shuffled = true},
    {"-infer", some_shapes, 100000, 100000, .options.function = OWN_INFERRED},
    {"-tensors", some_shapes, 10000, 5000, .options.function = OWN_TENSORS},
    {"-arithmetic", "chain fanout tree", 100000, 100000, .options.function = OWN_ARITHMETIC},
    {"-named", some_shapes, 100000, 100000, .options.named = true},
    {"-sweep", "independent", 100000, 100000, .options.function = OWN_SWEEP},
};

struct own_caller {
    struct session session;
    const struct own_work *work;
    tl_graph *graph;
    uint64_t measure_ns;
    uint64_t serial;
    void (*call)(struct own_caller *caller);
};

static void call_again(struct own_caller *caller)
{
    own_work_check_reply(caller->work, tl_call(caller->session.client, "own", NULL));
}

/* Each graph gets a description of its own, so that none finds a cached plan. */
static void call_first(struct own_caller *caller)
{
    own_work_build(caller->work, caller->graph);
    char description[32];
    (void)snprintf(description, sizeof description, "%lu", (unsigned long)caller->serial++);
    tl_set(caller->graph, TL_GRAPH, "description", description);
    own_work_check_reply(caller->work, tl_call_graph(caller->session.client, caller->graph, NULL));
}

static double time_calls(void *context)
{
    struct own_caller *caller = context;
    const uint64_t start = clock_now();
    uint64_t calls = 0;
    do {
        caller->call(caller);
        calls++;
    } while (clock_now() - start < caller->measure_ns);
    const uint64_t elapsed = clock_now() - start;
    /* The peers are stopped between their turns. The daemon is given time to stop polling instead,
     * or the next peer would take its core from it, and it would not poll in its own next turn. */
    (void)usleep(2000);
    return (double)elapsed / (double)(calls * caller->work->shape->count);
}

/* The peers get as many untimed runs, and a heap that has held the graph before. The daemon's is
 * like that after the first few plans. */
static void settle(struct own_caller *caller)
{
    enum {
        FEWEST_CALLS = 8,
        MOST_CALLS = 24
    };
    const uint64_t start = clock_now();
    for (int i = 0;
         i < FEWEST_CALLS || (i < MOST_CALLS && clock_now() - start <= 16 * caller->measure_ns);
         i++)
        caller->call(caller);
}

static void compare(struct bench *bench, const char *name, struct own_target target,
                    struct lineup *lineup, struct own_caller *caller)
{
    if (!bench_wants(bench, name))
        return;
    settle(caller);
    const struct bench_case spec = {name, "ns/task", .target = target.each,
                                    .mean_target = target.mean > 0 ? target.mean : BENCH_MEAN_ONLY};
    lineup_compare(bench, &spec, lineup, (struct bench_contender){"taskloom", time_calls, caller},
                   LINEUP_ALL | 1 << ENTRANT_ONETBB_LIGHTWEIGHT, entrant_time);
}

static struct shape *make_shape(const struct bench *bench, const struct own_row *row,
                                const char *name)
{
    const uint64_t count = bench_size(bench, row->count, row->quick_count, MIN(row->count, 300U));
    struct shape *shape = shape_create(name, (uint32_t)count);
    if (!row->shuffled)
        return shape;
    struct shape *shuffled = shape_shuffle(shape);
    shape_destroy(shape);
    return shuffled;
}

static void measure_shape(struct bench *bench, const struct own_row *row, const char *shape_name)
{
    char again[64], first[64];
    (void)snprintf(again, sizeof again, "again%s/%s", row->suffix, shape_name);
    (void)snprintf(first, sizeof first, "first%s/%s", row->suffix, shape_name);
    if (!bench_wants(bench, again) && !bench_wants(bench, first))
        return;
    struct shape *shape = make_shape(bench, row, shape_name);
    struct own_work *work = own_work_create(shape, row->options);
    struct own_caller caller = {.work = work,
                                .graph = tl_graph_create(),
                                .measure_ns = bench_size(bench, 50, 10, 0) * MILLISECOND};
    own_session_start(&caller.session);
    own_work_check_every_task(work, caller.session.client);
    own_work_build(work, caller.graph);
    tl_release(succeeded(tl_register(caller.session.client, "own", caller.graph)));

    struct lineup *lineup = lineup_create(bench, shape);
    lineup->trial = (struct trial){
        .mode = TRIAL_RERUN, .measure_ns = caller.measure_ns, .work = &work->checked};
    caller.call = call_again;
    compare(bench, again, row->again, lineup, &caller);
    lineup->trial.mode = TRIAL_FIRST;
    caller.call = call_first;
    compare(bench, first, row->first, lineup, &caller);

    lineup_destroy(lineup);
    session_stop(&caller.session);
    tl_graph_destroy(caller.graph);
    own_work_destroy(work);
    shape_destroy(shape);
}

/* ---- A graph's own kernels between commands, in one job ---- */

struct own_job {
    tl_client *client;
    struct own_work *shortest, *longest;
};

/* A command, the work's chain of kernels, and another command. */
static double job_microseconds(tl_client *client, const struct own_work *work)
{
    const char *const argv[] = {"true", NULL};
    tl_graph *graph = tl_graph_create();
    const uint64_t start = clock_now();
    own_work_build(work, graph);
    tl_after(graph, 0, tl_command(graph, "before", argv));
    tl_after(graph, tl_command(graph, "after", argv), work->last);
    own_work_check_reply(work, tl_run(client, graph, NULL));
    const uint64_t end = clock_now();
    tl_graph_destroy(graph);
    return (double)(end - start) / 1000;
}

/* The job with one kernel pays for the commands and the disk, which leaves the kernels' cost. */
static double time_kernel_in_job(void *context)
{
    const struct own_job *job = context;
    const double fixed = job_microseconds(job->client, job->shortest);
    return fmax(job_microseconds(job->client, job->longest) - fixed, 0) /
           job->longest->shape->count;
}

static double three_microseconds(void *context)
{
    (void)context;
    return 3;
}

static void measure_between_commands(struct bench *bench)
{
    const struct bench_case spec = {"between-commands", "us/kernel", .target = 1};
    if (!bench_wants(bench, spec.name))
        return;
    struct shape *shortest = shape_create("chain", 1);
    struct shape *longest = shape_create("chain", (uint32_t)bench_size(bench, 100000, 20000, 100));
    struct session session;
    own_session_start(&session);
    const struct own_options options = {.private = true};
    struct own_job job = {session.client, own_work_create(shortest, options),
                          own_work_create(longest, options)};
    (void)job_microseconds(job.client, job.shortest);
    const struct bench_contender contenders[] = {{"taskloom", time_kernel_in_job, &job},
                                                 {"limit", three_microseconds, NULL}};
    bench_compare(bench, &spec, contenders, COUNT_OF(contenders));
    session_stop(&session);
    own_work_destroy(job.shortest);
    own_work_destroy(job.longest);
    shape_destroy(shortest);
    shape_destroy(longest);
}

static void own_suite(struct bench *bench)
{
    lineup_note_missing();
    for (const struct own_row *row = rows; row < rows + COUNT_OF(rows); row++) {
        char name[32];
        int length = 0;
        for (const char *rest = row->shapes; sscanf(rest, "%31s%n", name, &length) == 1;
             rest += length) {
            measure_shape(bench, row, name);
            /* Each shape takes a daemon, so a smoke run has them all only once. */
            if (bench_options(bench)->effort == BENCH_SMOKE && row != rows)
                break;
        }
    }
    measure_between_commands(bench);
}

BENCH_SUITE("own", own_suite)
