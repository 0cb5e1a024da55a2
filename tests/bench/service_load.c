/* The latency of a short call, a thousand times a second, while the daemon is kept busy. */
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/units.h"
#include "service/session.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define OWN_PLUGIN TASKLOOM_BUILD_DIR "/lib/bench-service-own/bench-service-own.so"

enum {
    CALL_NS = 100 * MICROSECOND,
    PERIOD_NS = MILLISECOND,
    LIMIT_MS = 5,
    LIMIT_FACTOR = 3,
    /* Enough of each to outlast the measurement on any machine. */
    LOAD_TASKS = 4096
};

enum load {
    LOAD_KERNELS = 1,
    LOAD_SWEEP = 2,
    LOAD_UPLOAD = 4
};

static const struct {
    const char *name;
    unsigned loads;
} load_cases[] = {{"kernels", LOAD_KERNELS},
                  {"sweep", LOAD_SWEEP},
                  {"upload", LOAD_UPLOAD},
                  {"all", LOAD_KERNELS | LOAD_SWEEP | LOAD_UPLOAD}};

/* `count` kernels that each compute for `nanoseconds`. */
static tl_graph *busy_graph(bool own, int count, int64_t nanoseconds)
{
    tl_graph *graph = tl_graph_create();
    if (own)
        tl_set_json(graph, TL_GRAPH, "plugins", "[\"" OWN_PLUGIN "\"]");
    const tl_ref length = tl_constant(graph, tl_int(nanoseconds));
    for (int i = 0; i < count; i++)
        tl_input(graph, tl_compute(graph, NULL, own ? "own_busy" : "busy"), length);
    return graph;
}

static tl_job submit(tl_client *client, tl_graph *graph)
{
    tl_reply *reply = succeeded(tl_submit(client, graph, NULL));
    const tl_job job = tl_id(reply);
    tl_release(reply);
    tl_graph_destroy(graph);
    return job;
}

/* Commands that compute for some tens of milliseconds, so that slots are full and turn over. */
static tl_job submit_sweep(tl_client *client)
{
    tl_graph *graph = tl_graph_create();
    const tl_task task = tl_shell(graph, "s", "i=0; while [ $i -lt 10000 ]; do i=$((i+1)); done");
    (void)tl_each_range(graph, task, "n", 1, 1000000);
    return submit(client, graph);
}

static void cancel(tl_client *client, tl_job job)
{
    if (!job)
        return;
    tl_release(succeeded(tl_cancel(client, job)));
    tl_reply *reply = tl_wait(client, job);
    if (tl_result(reply) != TL_CANCELLED)
        bench_fail("the load ended before it was cancelled: %s", tl_message(reply));
    tl_release(reply);
}

/* A process that sends a value over TLS again and again. It returns once the first is under way. */
static pid_t start_uploads(const struct session *session, uint64_t size)
{
    char *server = session_server_file(session);
    int begun[2];
    if (pipe(begun) != 0)
        bench_fail("cannot make a pipe");
    const pid_t pid = bench_fork();
    if (pid == 0) {
        tl_client *client = session_connect(server);
        const tl_named value = {"value", tl_bytes(memset(mem_array(char, size), 1, size), size)};
        tl_graph *graph = tl_graph_create();
        tl_input(graph, tl_compute(graph, NULL, "noop"), tl_param(graph, "value", NULL));
        (void)close(begun[1]);
        for (;;)
            tl_release(succeeded(
                tl_call_graph(client, graph, &(tl_options){.params = &value, .param_count = 1})));
    }
    (void)close(begun[1]);
    if (read(begun[0], &(char){0}, 1) != 0)
        bench_fail("cannot wait for the uploads to begin");
    (void)close(begun[0]);
    free(server);
    return pid;
}

static void stop_uploads(pid_t pid)
{
    if (waitpid(pid, NULL, WNOHANG) != 0)
        bench_fail("the uploads have ended");
    (void)kill(pid, SIGKILL);
    (void)waitpid(pid, NULL, 0);
}

/* In milliseconds. A call that takes several periods also counts for those that it kept from being
 * sent, each with the wait that it would have had. */
static double p99_of_calls(const struct bench *bench, tl_client *client)
{
    const size_t count = bench_size(bench, 5000, 1500, 5);
    double *samples = mem_array(double, count);
    for (size_t taken = 0; taken < count;) {
        const uint64_t start = clock_now();
        tl_release(succeeded(tl_call(client, "short", NULL)));
        const uint64_t took = clock_now() - start;
        for (uint64_t since = 0; since < took && taken < count; since += PERIOD_NS)
            samples[taken++] = (double)(took - since) / MILLISECOND;
        (void)usleep((useconds_t)((PERIOD_NS - took % PERIOD_NS) / MICROSECOND));
    }
    const double p99 = bench_quantile(samples, count, 0.99);
    if (bench_options(bench)->verbose)
        bench_note("median %.2f, p90 %.2f, p99 %.2f, longest %.2f ms", samples[count / 2],
                   samples[count * 9 / 10], p99, samples[count - 1]);
    free(samples);
    return p99;
}

static double p99_beside(const struct bench *bench, const struct session *session, bool own,
                         unsigned loads)
{
    tl_client *client = session->client;
    const tl_job kernels =
        loads & LOAD_KERNELS ? submit(client, busy_graph(own, LOAD_TASKS, 60 * SECOND)) : 0;
    const tl_job sweep = loads & LOAD_SWEEP ? submit_sweep(client) : 0;
    const pid_t uploads =
        loads & LOAD_UPLOAD ? start_uploads(session, bench_size(bench, 200, 200, 1) * 1000000) : 0;
    (void)usleep((useconds_t)bench_size(bench, 100000, 100000, 0));
    const double p99 = p99_of_calls(bench, client);
    if (uploads)
        stop_uploads(uploads);
    cancel(client, sweep);
    cancel(client, kernels);
    return p99;
}

static void measure_plugin(struct bench *bench, bool own)
{
    const char *const prefix = own ? "loaded-own" : "loaded";
    struct session session = {0};
    double alone = 0;
    for (size_t i = 0; i < COUNT_OF(load_cases); i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "%s/%s", prefix, load_cases[i].name);
        if (!bench_wants(bench, name))
            continue;
        if (!session.client) {
            session_start(&session, true);
            tl_graph *graph = busy_graph(own, 1, CALL_NS);
            tl_release(succeeded(tl_register(session.client, "short", graph)));
            tl_graph_destroy(graph);
            alone = p99_of_calls(bench, session.client);
            bench_note("%s: the p99 with no load is %.2f ms", prefix, alone);
        }
        bench_report(bench, &(struct bench_case){name, "ms", .target = 1},
                     p99_beside(bench, &session, own, load_cases[i].loads),
                     MAX(LIMIT_FACTOR * alone, (double)LIMIT_MS), "limit");
    }
    if (session.client)
        session_stop(&session);
}

static void service_load(struct bench *bench)
{
    measure_plugin(bench, false);
    measure_plugin(bench, true);
}

BENCH_SUITE("service", service_load)
