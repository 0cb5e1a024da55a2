/* How many small values a second pass through a channel into a job's loop, which records each:
 * from a client with a window in flight, and from another job's loop. */
#include "base/clock.h"
#include "harness/bench.h"
#include "taskloom.h"

#define WINDOW 256

struct flow {
    tl_client *client;
    int64_t count;
};

static tl_reply *checked(tl_reply *reply)
{
    if (tl_result(reply) != TL_OK)
        bench_fail("channel: %s", tl_message(reply));
    return reply;
}

/* Submits a loop that sends 1 in each pass, or adds up what it receives. */
static tl_job submit_loop(const struct flow *flow, bool sends)
{
    tl_graph *graph = tl_graph_create();
    tl_graph *body = tl_subgraph(graph, "body");
    const tl_ref total = tl_param(body, "total", NULL);
    const tl_ref one = tl_constant(body, tl_int(1));
    const tl_task move = sends ? tl_send(body, "move", "values") : tl_recv(body, "move", "values");
    if (sends)
        tl_input(body, move, one);
    const tl_task sum = tl_compute(body, "sum", "add");
    tl_input(body, sum, total);
    tl_input(body, sum, sends ? one : move);
    tl_export(body, "sum", sum);
    const tl_task loop = tl_loop(graph, "loop", body, tl_constant(graph, tl_int(flow->count)));
    tl_input(graph, loop, tl_constant(graph, tl_int(0)));
    tl_export(graph, "total", loop);
    tl_reply *reply = checked(tl_submit(flow->client, graph, NULL));
    const tl_job job = tl_id(reply);
    tl_release(reply);
    tl_graph_destroy(graph);
    return job;
}

static double rate_once_received(const struct flow *flow, tl_job receiver, uint64_t began)
{
    tl_reply *reply = checked(tl_wait(flow->client, receiver));
    const uint64_t ended = clock_now();
    if (tl_output(reply, NULL).as.i64 != flow->count)
        bench_fail("channel: the sum is wrong");
    tl_release(reply);
    return (double)flow->count * (double)SECOND / (double)(ended - began);
}

static double from_a_client(void *context)
{
    const struct flow *flow = context;
    const tl_job receiver = submit_loop(flow, false);
    const uint64_t began = clock_now();
    tl_reply *window[WINDOW];
    for (int64_t i = 0; i < flow->count + WINDOW; i++) {
        if (i >= WINDOW)
            tl_release(checked(window[i % WINDOW]));
        if (i < flow->count)
            window[i % WINDOW] = tl_push(flow->client, "values", tl_int(1));
    }
    return rate_once_received(flow, receiver, began);
}

static double from_a_job(void *context)
{
    const struct flow *flow = context;
    const tl_job receiver = submit_loop(flow, false);
    const uint64_t began = clock_now();
    submit_loop(flow, true);
    return rate_once_received(flow, receiver, began);
}

static void measure(struct bench *bench, const char *name, double (*sample)(void *))
{
    if (!bench_wants(bench, name))
        return;
    struct bench_daemon daemon = {0};
    tl_error error;
    bench_daemon_start(&daemon, NULL);
    struct flow flow = {tl_connect(daemon.socket, TL_NO_START, &error),
                        (int64_t)bench_size(bench, 100000, 20000, 50)};
    if (!flow.client)
        bench_fail("%s", error.message);
    const struct bench_case spec = {.name = name, .unit = "values/s", .rate = true};
    bench_compare(bench, &spec, &(struct bench_contender){"taskloom", sample, &flow}, 1);
    tl_disconnect(flow.client);
    bench_stop(daemon.pid);
}

static void run_channels(struct bench *bench)
{
    measure(bench, "channel/client", from_a_client);
    measure(bench, "channel/job", from_a_job);
}

BENCH_SUITE("control", run_channels)
