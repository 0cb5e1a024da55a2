/* Several clients calling a plugin's function, and how long one durable job takes. */
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "service/peers.h"
#include "service/session.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MAX_CLIENTS = 200
};

struct caller {
    tl_client *client;
    int64_t calls;
    uint64_t deadline;
    pthread_t thread;
};

struct callers {
    struct caller each[MAX_CLIENTS];
    size_t count, next;
    uint64_t duration_ns;
};

static tl_graph *increment_graph(const char *kernel)
{
    const tl_value zero = tl_int(0);
    tl_graph *graph = tl_graph_create();
    const tl_task task = tl_compute(graph, NULL, kernel);
    tl_input(graph, task, tl_param(graph, "x", &zero));
    tl_input(graph, task, tl_constant(graph, tl_int(1)));
    tl_export(graph, "y", task);
    return graph;
}

static void expect_output(tl_reply *reply, int64_t expected)
{
    if (tl_output(succeeded(reply), NULL).as.i64 != expected)
        bench_fail("a client got an answer that isn't its own");
    tl_release(reply);
}

static void call_once(struct caller *caller)
{
    /* No two clients ask the same. */
    const int64_t x = (int64_t)(uintptr_t)caller * 1024 + caller->calls++;
    const tl_named param = {"x", tl_int(x)};
    const tl_options options = {.params = &param, .param_count = 1};
    expect_output(tl_call(caller->client, "increment", &options), x + 1);
}

static void call_next(void *context)
{
    struct callers *callers = context;
    call_once(&callers->each[callers->next++ % callers->count]);
}

static double in_turn(void *context)
{
    return median_round_trip(call_next, context, ((struct callers *)context)->duration_ns, 0);
}

static void *call_until_deadline(void *context)
{
    struct caller *shared = context;
    struct caller caller = *shared;
    do
        call_once(&caller);
    while (clock_now() < caller.deadline);
    shared->calls = caller.calls;
    return NULL;
}

static double at_once(void *context)
{
    struct callers *callers = context;
    const uint64_t start = clock_now();
    for (struct caller *caller = callers->each; caller < callers->each + callers->count; caller++) {
        caller->calls = 0;
        caller->deadline = start + callers->duration_ns;
        if (pthread_create(&caller->thread, NULL, call_until_deadline, caller) != 0)
            bench_fail("cannot start a thread");
    }
    int64_t calls = 0;
    for (size_t i = 0; i < callers->count; i++) {
        (void)pthread_join(callers->each[i].thread, NULL);
        calls += callers->each[i].calls;
    }
    return (double)calls * SECOND / (double)(clock_now() - start);
}

static void measure_clients(struct bench *bench, const char *kind, const char *kernel, size_t count,
                            bool threads)
{
    char name[64];
    (void)snprintf(name, sizeof name, "clients/%s/%s-%zu", kind, threads ? "at-once" : "in-turn",
                   count);
    if (!bench_wants(bench, name))
        return;
    struct session session;
    session_start(&session, false);
    tl_graph *graph = increment_graph(kernel);
    tl_release(succeeded(tl_register(session.client, "increment", graph)));
    tl_graph_destroy(graph);
    struct callers callers = {.count = count,
                              .duration_ns = bench_size(bench, 300, 60, 2) * MILLISECOND};
    for (size_t i = 0; i < count; i++)
        callers.each[i].client = session_connect(session.daemon.socket);
    const struct bench_case spec = {
        .name = name, .unit = threads ? "calls/s" : "us", .rate = threads};
    bench_compare(bench, &spec,
                  &(struct bench_contender){"taskloom", threads ? at_once : in_turn, &callers}, 1);
    for (size_t i = 0; i < count; i++)
        tl_disconnect(callers.each[i].client);
    session_stop(&session);
}

struct durable_trip {
    struct session session;
    tl_graph *graph;
    int file;
    uint64_t duration_ns;
};

static void run_job(void *context)
{
    const struct durable_trip *trip = context;
    expect_output(tl_run(trip->session.client, trip->graph, NULL), 1);
}

/* A job must be on disk before it starts, and its end before that is reported. */
static void sync_twice(void *context)
{
    static const char page[4096];
    const struct durable_trip *trip = context;
    for (int i = 0; i < 2; i++)
        if (pwrite(trip->file, page, sizeof page, 0) != sizeof page || fdatasync(trip->file) != 0)
            bench_fail("cannot sync a file");
}

static double time_jobs(void *trip)
{
    return median_round_trip(run_job, trip, ((struct durable_trip *)trip)->duration_ns, 0);
}

static double time_syncs(void *trip)
{
    return median_round_trip(sync_twice, trip, ((struct durable_trip *)trip)->duration_ns, 0);
}

static void measure_durable_latency(struct bench *bench)
{
    static const struct bench_case spec = {.name = "submit/latency", .unit = "us"};
    if (!bench_wants(bench, spec.name))
        return;
    struct durable_trip trip = {.graph = increment_graph("plus"),
                                .duration_ns = bench_size(bench, 300, 80, 2) * MILLISECOND};
    session_start(&trip.session, false);
    char *path = mem_printf("%s/synced", bench_directory());
    trip.file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    const struct bench_contender contenders[] = {{"taskloom", time_jobs, &trip},
                                                 {"two syncs", time_syncs, &trip}};
    bench_compare(bench, &spec, contenders, COUNT_OF(contenders));
    (void)close(trip.file);
    free(path);
    tl_graph_destroy(trip.graph);
    session_stop(&trip.session);
}

static void service_clients(struct bench *bench)
{
    static const size_t counts[] = {1, 2, 16, MAX_CLIENTS};
    for (int threads = 0; threads <= 1; threads++) {
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            measure_clients(bench, "plugin", "plus", counts[i], threads);
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            measure_clients(bench, "built-in", "add", counts[i], threads);
    }
    measure_durable_latency(bench);
}

BENCH_SUITE("service", service_clients)
