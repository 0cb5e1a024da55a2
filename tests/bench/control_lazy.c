/* Lazy operations against the same operations as blocking calls of a registered graph. Both count
 * up from 0, so each addition needs the one before it. */
#include "base/clock.h"
#include "harness/bench.h"
#include "taskloom.h"

struct counting {
    tl_client *client;
    int64_t steps;
};

static int64_t take_integer(tl_reply *reply)
{
    if (tl_result(reply) != TL_OK)
        bench_fail("lazy: %s", tl_message(reply));
    const int64_t number = tl_output(reply, NULL).as.i64;
    tl_release(reply);
    return number;
}

static double nanoseconds_each(const struct counting *counting, uint64_t began, int64_t total)
{
    const uint64_t ended = clock_now();
    if (total != counting->steps)
        bench_fail("lazy: the count is wrong");
    return (double)(ended - began) / (double)counting->steps;
}

static double count_lazily(void *context)
{
    const struct counting *counting = context;
    tl_client *client = counting->client;
    const uint64_t began = clock_now();
    tl_future operands[] = {tl_lazy_value(client, tl_int(0)), tl_lazy_value(client, tl_int(1))};
    for (int64_t i = 0; i < counting->steps; i++) {
        const tl_future sum = tl_lazy(client, "add", operands, 2);
        tl_lazy_release(client, operands[0]);
        operands[0] = sum;
    }
    const int64_t total = take_integer(tl_lazy_read(client, operands[0]));
    tl_lazy_release(client, operands[0]);
    tl_lazy_release(client, operands[1]);
    return nanoseconds_each(counting, began, total);
}

static double count_by_calls(void *context)
{
    const struct counting *counting = context;
    const uint64_t began = clock_now();
    tl_named operands[] = {{"a", tl_int(0)}, {"b", tl_int(1)}};
    const tl_options options = {.params = operands, .param_count = 2};
    for (int64_t i = 0; i < counting->steps; i++)
        operands[0].value = tl_int(take_integer(tl_call(counting->client, "add", &options)));
    return nanoseconds_each(counting, began, operands[0].value.as.i64);
}

static void register_addition(tl_client *client)
{
    tl_graph *graph = tl_graph_create();
    const tl_task sum = tl_compute(graph, "sum", "add");
    tl_input(graph, sum, tl_param(graph, "a", NULL));
    tl_input(graph, sum, tl_param(graph, "b", NULL));
    tl_export(graph, "sum", sum);
    take_integer(tl_register(client, "add", graph));
    tl_graph_destroy(graph);
}

static void run_lazy(struct bench *bench)
{
    static const struct bench_case spec = {.name = "lazy", .unit = "ns an operation", .target = 10};
    if (!bench_wants(bench, spec.name))
        return;
    struct bench_daemon daemon = {0};
    bench_daemon_start(&daemon, NULL);
    struct counting counting = {tl_connect(daemon.socket, 0, NULL),
                                (int64_t)bench_size(bench, 100000, 30000, 300)};
    register_addition(counting.client);
    const struct bench_contender contenders[] = {{"lazy", count_lazily, &counting},
                                                 {"blocking calls", count_by_calls, &counting}};
    bench_compare(bench, &spec, contenders, 2);
    tl_disconnect(counting.client);
    bench_stop(daemon.pid);
}

BENCH_SUITE("control", run_lazy)
