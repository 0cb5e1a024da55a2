/* How soon a daemon with a long history and a long queue answers, after it was killed. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/macros.h"
#include "harness/bench.h"
#include "taskloom.h"

#define WINDOW 512

struct startup {
    struct bench_daemon daemon;
    tl_client *client;
    tl_job gate; /* what the waiting jobs wait for */
    tl_job waiting;
};

static void connect_to(struct startup *startup)
{
    tl_error error;
    startup->client = tl_connect(startup->daemon.socket, TL_NO_START, &error);
    if (!startup->client)
        bench_fail("%s", error.message);
}

static tl_job settle(tl_reply *reply)
{
    if (tl_result(reply) != TL_OK)
        bench_fail("%s", tl_message(reply));
    const tl_job id = tl_id(reply);
    tl_release(reply);
    return id;
}

/* Destroys the graph, and gives the last job. */
static tl_job submit_many(tl_client *client, tl_graph *graph, const tl_options *options,
                          uint64_t count)
{
    tl_reply *window[WINDOW];
    tl_job last = 0;
    for (uint64_t i = 0; i < count + WINDOW; i++) {
        if (i >= WINDOW)
            last = settle(window[i % WINDOW]);
        if (i < count)
            window[i % WINDOW] = tl_submit(client, graph, options);
    }
    tl_graph_destroy(graph);
    return last;
}

static tl_graph *commands_behind_a_sleep(uint64_t count)
{
    tl_graph *graph = tl_graph_create();
    const tl_task gate = tl_compute(graph, "gate", "sleep");
    tl_input(graph, gate, tl_constant(graph, tl_int(100000)));
    for (uint64_t i = 0; i < count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "task-%llu", (unsigned long long)i);
        tl_after(graph, tl_shell(graph, name, "true"), gate);
    }
    return graph;
}

static void fill(struct startup *startup, uint64_t count, bool in_one_job)
{
    bench_daemon_start(&startup->daemon, NULL);
    connect_to(startup);
    tl_graph *graph = tl_graph_create();
    tl_compute(graph, NULL, "noop");
    settle(tl_wait(startup->client, submit_many(startup->client, graph, NULL, count)));
    startup->gate = startup->waiting =
        submit_many(startup->client, commands_behind_a_sleep(in_one_job ? count : 0), NULL, 1);
    if (in_one_job)
        return;
    graph = tl_graph_create();
    tl_shell(graph, "task", "true");
    const tl_options options = {.after = &startup->gate, .after_count = 1};
    startup->waiting = submit_many(startup->client, graph, &options, count);
}

/* Until it has said how it is, and why the last of the waiting jobs waits. */
static double restart(struct startup *startup)
{
    char arguments[64];
    (void)snprintf(arguments, sizeof arguments, "{\"job\": %llu}",
                   (unsigned long long)startup->waiting);
    tl_disconnect(startup->client);
    (void)kill(startup->daemon.pid, SIGKILL);
    (void)waitpid(startup->daemon.pid, NULL, 0);
    const uint64_t start = clock_now();
    bench_daemon_start(&startup->daemon, NULL);
    connect_to(startup);
    settle(tl_query(startup->client, "status", NULL));
    settle(tl_query(startup->client, "why", arguments));
    return (double)(clock_now() - start) / (double)MILLISECOND;
}

static void measure(struct bench *bench, const char *name, bool in_one_job)
{
    if (!bench_wants(bench, name))
        return;
    struct startup startup = {0};
    fill(&startup, bench_size(bench, 100000, 100000, 200), in_one_job);
    double samples[5];
    const size_t rounds = bench_size(bench, COUNT_OF(samples), 3, 1);
    for (size_t i = 0; i < rounds; i++)
        samples[i] = restart(&startup);
    bench_report(bench, &(struct bench_case){.name = name, .unit = "ms", .target = 1},
                 bench_quantile(samples, rounds, 0.5), 1000, "limit");
    tl_disconnect(startup.client);
    bench_stop(startup.daemon.pid);
}

/* Each has 100,000 finished jobs and 100,000 waiting commands. */
static void run_startup(struct bench *bench)
{
    measure(bench, "one-job", true);
    measure(bench, "a-job-each", false);
}

BENCH_SUITE("startup", run_startup)
