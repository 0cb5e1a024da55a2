/* Small requests through the socket: calls, submissions and status. */
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/units.h"
#include "service/peers.h"
#include "service/session.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum {
    WINDOW = 2048,
    SILENCE = 2 * MILLISECOND
};

/* One side of one case. */
struct side {
    const struct bench *bench;
    tl_client *client;
    const char *graph;
    uint64_t pause_ns;
    struct gearman *gearman;
    bool background;
};

static uint64_t duration(const struct side *side)
{
    return bench_size(side->bench, 300, 80, 3) * MILLISECOND * (side->pause_ns ? 2 : 1);
}

static tl_graph *one_kernel(const char *kernel)
{
    tl_graph *graph = tl_graph_create();
    tl_compute(graph, NULL, kernel);
    return graph;
}

static void call_once(void *context)
{
    const struct side *side = context;
    tl_release(succeeded(tl_call(side->client, side->graph, NULL)));
}

static double our_round_trip(void *side)
{
    return median_round_trip(call_once, side, duration(side), ((struct side *)side)->pause_ns);
}

static double polling_echo(void *side)
{
    return echo_polling(duration(side));
}

static double blocking_echo(void *side)
{
    return echo_blocking(duration(side), SILENCE);
}

static double their_round_trip(void *side)
{
    return gearman_round_trip(((struct side *)side)->gearman, duration(side));
}

static double their_rate(void *context)
{
    const struct side *side = context;
    return gearman_rate(side->gearman, bench_size(side->bench, 20000, 4000, 50), side->background);
}

static uint64_t unfinished_jobs(tl_client *client)
{
    tl_reply *reply = succeeded(tl_query(client, "status", NULL));
    json_t *status = json_loads(tl_json(reply), 0, NULL);
    json_int_t queued = 0;
    json_int_t running = 0;
    json_int_t failed = 0;
    if (json_unpack(status, "{s:{s:I, s:I, s:I}}", "jobs", "queued", &queued, "running", &running,
                    "failed", &failed) != 0 ||
        failed)
        bench_fail("jobs have failed: %s", tl_json(reply));
    json_decref(status);
    tl_release(reply);
    return (uint64_t)(queued + running);
}

/* Calls, or with a graph submissions, which count once their jobs' ends are on disk too. */
static double pipeline(const struct side *side, tl_graph *graph, uint64_t count)
{
    tl_reply *window[WINDOW];
    const uint64_t start = clock_now();
    for (uint64_t i = 0; i < count + WINDOW; i++) {
        if (i >= WINDOW)
            tl_release(succeeded(window[i % WINDOW]));
        if (i < count)
            window[i % WINDOW] = graph ? tl_submit(side->client, graph, NULL)
                                       : tl_call(side->client, side->graph, NULL);
    }
    while (graph && unfinished_jobs(side->client))
        (void)usleep(500);
    return (double)count * SECOND / (double)(clock_now() - start);
}

static double our_call_rate(void *side)
{
    return pipeline(side, NULL, bench_size(((struct side *)side)->bench, 500000, 200000, 500));
}

static double our_submit_rate(void *side)
{
    tl_graph *graph = one_kernel("noop");
    const double rate =
        pipeline(side, graph, bench_size(((struct side *)side)->bench, 50000, 20000, 50));
    tl_graph_destroy(graph);
    return rate;
}

enum rival {
    GEARMAN,
    POLLING_ECHO,
    BLOCKING_ECHO
};

static const struct call_case {
    struct bench_case spec;
    double (*sample)(void *);
    const char *graph;
    enum rival rival;
    bool remote;
} cases[] = {
    {{"call/unix", "us", .target = 15}, our_round_trip, "noop", GEARMAN, false},
    {{"call/plugin", "us", .target = 5}, our_round_trip, "nothing", GEARMAN, false},
    {{"call/floor", "us", .target = 0.5}, our_round_trip, "noop", POLLING_ECHO, false},
    {{"call/idle", "us", .target = 0.8}, our_round_trip, "noop", BLOCKING_ECHO, false},
    {{"call/tls", "us", .target = 5}, our_round_trip, "noop", GEARMAN, true},
    {{"call/pipelined", "calls/s", true, .target = 20}, our_call_rate, "noop", GEARMAN, false},
    {{"submit/durable", "jobs/s", true, .target = 1}, our_submit_rate, "noop", GEARMAN, false},
};

static tl_client *connect_remotely(const struct session *session)
{
    char *path = session_server_file(session);
    tl_client *client = session_connect(path);
    free(path);
    return client;
}

static void compare(struct bench *bench, const struct call_case *each,
                    struct gearman *const gearmen[2])
{
    static const char *const names[] = {"gearman", "gearman-1core", "gearman-bg",
                                        "gearman-bg-1core"};
    struct session session;
    session_start(&session, each->remote);
    tl_graph *graph = one_kernel(each->graph);
    tl_release(succeeded(tl_register(session.client, each->graph, graph)));
    tl_graph_destroy(graph);
    struct side ours = {.bench = bench,
                        .client = each->remote ? connect_remotely(&session) : session.client,
                        .graph = each->graph,
                        .pause_ns = each->rival == BLOCKING_ECHO ? SILENCE : 0};

    struct bench_contender contenders[1 + COUNT_OF(names)] = {{"taskloom", each->sample, &ours}};
    struct side theirs[COUNT_OF(names)];
    size_t count = 1;
    if (each->rival == POLLING_ECHO)
        contenders[count++] = (struct bench_contender){"polling echo", polling_echo, &ours};
    if (each->rival == BLOCKING_ECHO)
        contenders[count++] = (struct bench_contender){"blocking echo", blocking_echo, &ours};
    for (size_t i = 0; each->rival == GEARMAN && i < (each->spec.rate ? 4 : 2); i++) {
        double (*sample)(void *) = each->spec.rate ? their_rate : their_round_trip;
        theirs[i] = (struct side){.bench = bench, .gearman = gearmen[i % 2], .background = i >= 2};
        contenders[count++] =
            (struct bench_contender){names[i], gearmen[0] ? sample : NULL, &theirs[i]};
    }
    bench_compare(bench, &each->spec, contenders, count);
    if (each->remote)
        tl_disconnect(ours.client);
    session_stop(&session);
}

static void measure_idle(struct bench *bench)
{
    struct session session;
    session_start(&session, false);
    tl_graph *graph = one_kernel("noop");
    tl_release(succeeded(tl_run(session.client, graph, NULL)));
    tl_graph_destroy(graph);
    clockid_t clock = 0;
    if (clock_getcpuclockid(session.daemon.pid, &clock) != 0)
        bench_fail("cannot read the daemon's clock");
    const uint64_t wait_us = bench_size(bench, 1000000, 500000, 1000);
    /* Threads give their spare memory back a second after their last work. */
    (void)usleep((useconds_t)bench_size(bench, 1500000, 1500000, 0));
    const uint64_t before = clock_read(clock);
    (void)usleep((useconds_t)wait_us);
    bench_report(bench, &(struct bench_case){.name = "idle/cpu", .unit = "us/s"},
                 (double)(clock_read(clock) - before) * 1000 / (double)wait_us, NAN, NULL);
    bench_report(bench, &(struct bench_case){"idle/memory", "MB", .target = 1},
                 (double)bench_memory(session.daemon.pid, "VmRSS") / 1e6, 16, "limit");
    session_stop(&session);
}

/* Every worker spins in a kernel, and every slot holds a command that computes. */
static void measure_status(struct bench *bench)
{
    struct session session;
    session_start(&session, false);
    tl_graph *graph = tl_graph_create();
    const tl_ref millisecond = tl_constant(graph, tl_int(MILLISECOND));
    for (int i = 0; i < 1024; i++)
        tl_shell(graph, NULL, "while :; do :; done");
    for (int i = 0; i < 100000; i++)
        tl_input(graph, tl_compute(graph, NULL, "spin"), millisecond);
    const tl_job job = tl_id(succeeded(tl_submit(session.client, graph, NULL)));
    tl_graph_destroy(graph);
    (void)usleep((useconds_t)bench_size(bench, 100000, 100000, 0));

    const size_t count = bench_size(bench, 1000, 400, 3);
    double *samples = mem_array(double, count);
    for (size_t i = 0; i < count; i++) {
        (void)usleep(2000);
        const uint64_t start = clock_now();
        tl_release(succeeded(tl_query(session.client, "status", NULL)));
        samples[i] = (double)(clock_now() - start) / MILLISECOND;
    }
    bench_report(bench, &(struct bench_case){"status/busy-p99", "ms", .target = 1},
                 bench_quantile(samples, count, 0.99), 10, "limit");
    free(samples);
    succeeded(tl_cancel(session.client, job));
    if (tl_result(tl_wait(session.client, job)) != TL_CANCELLED)
        bench_fail("the load ended before it was cancelled");
    session_stop(&session);
}

static void service_calls(struct bench *bench)
{
    struct gearman *gearmen[2] = {0};
    for (const struct call_case *each = cases; each < cases + COUNT_OF(cases); each++) {
        if (!bench_wants(bench, each->spec.name))
            continue;
        for (size_t i = 0; each->rival == GEARMAN && i < 2; i++)
            gearmen[i] = gearmen[i] ? gearmen[i] : gearman_start(i == 1);
        compare(bench, each, gearmen);
    }
    gearman_stop(gearmen[0]);
    gearman_stop(gearmen[1]);
    if (bench_wants(bench, "idle/cpu") || bench_wants(bench, "idle/memory"))
        measure_idle(bench);
    if (bench_wants(bench, "status/busy-p99"))
        measure_status(bench);
}

BENCH_SUITE("service", service_calls)
