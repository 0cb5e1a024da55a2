/* A large graph through the socket, against the task libraries building and running it in process.
 */
#include "base/clock.h"
#include "base/macros.h"
#include "harness/lineup.h"
#include "service/session.h"

#include <stdio.h>

struct sender {
    struct session session;
    tl_graph *graph;
    const struct shape *shape;
    uint64_t measure_ns;
    uint64_t serial;
};

/* Each graph gets a description of its own, so that none finds a cached plan. */
static void build_and_call(struct sender *sender, const char *kernel)
{
    const struct shape *shape = sender->shape;
    tl_graph *graph = sender->graph;
    tl_graph_clear(graph);
    for (uint32_t task = 0; task < shape->count; task++) {
        tl_compute(graph, NULL, kernel);
        for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
            tl_after(graph, task, shape->parents[edge]);
    }
    char description[32];
    (void)snprintf(description, sizeof description, "%lu", (unsigned long)sender->serial++);
    tl_set(graph, TL_GRAPH, "description", description);
    tl_release(succeeded(tl_call_graph(sender->session.client, graph, NULL)));
}

/* Proves that each task ran once, and after its parents. */
static void check(struct sender *sender)
{
    const struct shape *shape = sender->shape;
    build_and_call(sender, "stamp");
    tl_graph *graph = tl_graph_create();
    tl_export(graph, "stamps", tl_compute(graph, NULL, "collect"));
    tl_reply *reply = succeeded(tl_call_graph(sender->session.client, graph, NULL));
    const int32_t *stamps = tl_output(reply, NULL).data;
    for (uint32_t task = 0; task < shape->count; task++) {
        bool right = stamps[task] > 0;
        for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
            right &= stamps[shape->parents[edge]] < stamps[task];
        if (!right)
            bench_fail("task %u of %s ran early, or not at all", task, shape->name);
    }
    tl_release(reply);
    tl_graph_destroy(graph);
}

static double time_calls(void *context)
{
    struct sender *sender = context;
    const uint64_t start = clock_now();
    uint64_t calls = 0;
    do {
        build_and_call(sender, "noop");
        calls++;
    } while (clock_now() - start < sender->measure_ns);
    return (double)(clock_now() - start) / (double)(calls * sender->shape->count);
}

/* The libraries are timed on a heap that has held the graph before. The daemon's is like that once
 * its plan cache is full, and each new plan takes the place of an old one. */
static void warm_up(struct sender *sender)
{
    enum {
        MOST_CALLS = 24
    };
    uint64_t peak = 0;
    for (int i = 0; i < MOST_CALLS; i++) {
        build_and_call(sender, "noop");
        const uint64_t before = peak;
        peak = bench_memory(sender->session.daemon.pid, "VmHWM");
        if (peak - before < sender->shape->count)
            return;
    }
}

static void sender_start(struct sender *sender, const struct bench *bench,
                         const struct shape *shape)
{
    *sender = (struct sender){.graph = tl_graph_create(),
                              .shape = shape,
                              .measure_ns = bench_size(bench, 100, 25, 0) * MILLISECOND};
    session_start(&sender->session, false);
}

static void sender_stop(struct sender *sender)
{
    tl_graph_destroy(sender->graph);
    session_stop(&sender->session);
}

static void compare(struct bench *bench, const struct bench_case *spec, const struct shape *shape)
{
    struct lineup *lineup = lineup_create(bench, shape);
    struct sender sender;
    sender_start(&sender, bench, shape);
    check(&sender);
    warm_up(&sender);
    lineup->trial = (struct trial){.mode = TRIAL_FIRST, .measure_ns = sender.measure_ns};
    lineup_compare(bench, spec, lineup, (struct bench_contender){"taskloom", time_calls, &sender},
                   LINEUP_ALL, entrant_time);
    lineup_destroy(lineup);
    sender_stop(&sender);
}

/* The time of a call, and what it adds to the peak of a fresh daemon's memory. */
static void measure_size(const struct bench *bench, uint32_t count, double costs[2])
{
    struct shape *shape = shape_create("stencil16", count);
    struct sender sender;
    sender_start(&sender, bench, shape);
    const uint64_t before = bench_memory(sender.session.daemon.pid, "VmHWM");
    build_and_call(&sender, "noop");
    costs[1] = (double)(bench_memory(sender.session.daemon.pid, "VmHWM") - before) + 1;
    warm_up(&sender);
    double times[5];
    for (size_t i = 0; i < COUNT_OF(times); i++)
        times[i] = time_calls(&sender) * count;
    costs[0] = bench_quantile(times, COUNT_OF(times), 0.5);
    if (bench_options(bench)->verbose)
        bench_note("%u tasks: %.1f ns and %.1f bytes each", count, costs[0] / count,
                   costs[1] / count);
    sender_stop(&sender);
    shape_destroy(shape);
}

static void measure_growth(struct bench *bench)
{
    static const char *const names[] = {"tenfold/time", "tenfold/memory"};
    if (!bench_wants(bench, names[0]) && !bench_wants(bench, names[1]))
        return;
    const uint32_t count = (uint32_t)bench_size(bench, 1000000, 300000, 1000);
    double small[2];
    double large[2];
    measure_size(bench, count, small);
    measure_size(bench, 10 * count, large);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        bench_report(bench, &(struct bench_case){names[i], "times", .target = 1},
                     large[i] / small[i], 12, "limit");
}

static void service_graphs(struct bench *bench)
{
    for (int shuffled = 0; shuffled <= 1; shuffled++) {
        for (size_t kind = 0; kind < SHAPE_KIND_COUNT; kind++) {
            char name[64];
            (void)snprintf(name, sizeof name, "%sgraph/%s", shuffled ? "shuffled/" : "",
                           shape_kind(kind));
            if (!bench_wants(bench, name))
                continue;
            const uint64_t count = bench_size(bench, 1000000, shuffled ? 50000 : 250000, 1000);
            struct shape *shape = shape_create(shape_kind(kind), (uint32_t)count);
            struct shape *other = shuffled ? shape_shuffle(shape) : NULL;
            const struct bench_case spec = {name, "ns/task", .target = shuffled ? 0 : 1,
                                            .mean_target = shuffled ? 0 : 2};
            compare(bench, &spec, shuffled ? other : shape);
            if (other)
                shape_destroy(other);
            shape_destroy(shape);
        }
    }
    measure_growth(bench);
}

BENCH_SUITE("service", service_graphs)
