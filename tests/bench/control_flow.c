/* The suite `control`, in process: a loop's pass and a recursion beside Taskflow, and what tracing
 * adds to a task. */
#include <dlfcn.h>
#include <semaphore.h>

#include "base/clock.h"
#include "engine/engine.h"
#include "graph/json.h"
#include "harness/bench.h"
#include "peers/taskflow_control.h"
#include "pool/pool.h"

static const char loop_graph[] =
    "{\"params\": {\"n\": null}, \"graphs\": {\"step\": {\"params\": {\"x\": null, \"n\": null},"
    " \"tasks\": {\"y\": {\"kernel\": \"add\", \"in\": [\"x\", 1]},"
    " \"more\": {\"kernel\": \"lt\", \"in\": [\"y\", \"n\"]}}, \"outputs\": [\"y\"]}},"
    " \"tasks\": {\"l\": {\"loop\": \"step\", \"while\": \"more\", \"in\": [0, \"n\"]}},"
    " \"outputs\": [\"l\"]}";

static const char fib_graph[] =
    "{\"params\": {\"n\": null}, \"graphs\": {\"fib\": {\"params\": {\"n\": null}, \"tasks\": {"
    " \"small\": {\"kernel\": \"lt\", \"in\": [\"n\", 2]},"
    " \"base\": {\"kernel\": \"identity\", \"in\": [\"n\"], \"if\": \"small\"},"
    " \"n1\": {\"kernel\": \"sub\", \"in\": [\"n\", 1], \"unless\": \"small\"},"
    " \"n2\": {\"kernel\": \"sub\", \"in\": [\"n\", 2], \"unless\": \"small\"},"
    " \"a\": {\"call\": \"fib\", \"in\": [\"n1\"]}, \"b\": {\"call\": \"fib\", \"in\": [\"n2\"]},"
    " \"both\": {\"kernel\": \"add\", \"in\": [\"a\", \"b\"]},"
    " \"r\": {\"kernel\": \"first\", \"in\": [\"base\", \"both\"]}}, \"outputs\": [\"r\"]}},"
    " \"tasks\": {\"answer\": {\"call\": \"fib\", \"in\": [\"n\"]}}, \"outputs\": [\"answer\"]}";

struct host {
    struct topology *topology;
    struct pool *pool;
    struct registry *registry;
    struct engine *engine;
    sem_t mail;
};

struct contest {
    struct host *host;
    struct plan *plan;
    control_work *peer;
    int64_t argument, expected;
    double scale; /* from seconds to the case's unit */
};

static void require(bool done, const struct error *error)
{
    if (!done)
        bench_fail("%s", error->message);
}

static void wake(void *mail)
{
    sem_post(mail);
}

static void host_init(struct host *host)
{
    struct error error;
    sem_init(&host->mail, 0, 0);
    require((host->topology = topology_create(NULL, &error)), &error);
    const struct pool_options pool = {host->topology, host->topology->usable, NULL, POOL_SPIN_NS};
    require((host->pool = pool_create(&pool, &error)), &error);
    require((host->registry = registry_create(&error)), &error);
    const struct engine_options engine = {.pool = host->pool, .wake = wake, .data = &host->mail};
    require((host->engine = engine_create(&engine, &error)), &error);
}

static void host_fini(struct host *host)
{
    engine_destroy(host->engine);
    pool_destroy(host->pool);
    registry_destroy(host->registry);
    topology_destroy(host->topology);
}

static struct plan *compile(const struct host *host, struct program *program)
{
    struct error error;
    const struct plan_options options = {host->registry, &PROGRAM_DEFAULT_LIMITS, 0};
    require(program_seal(program, &error), &error);
    struct plan *plan = plan_compile(program, &options, &error);
    require(plan, &error);
    program_fini(program);
    return plan;
}

static double seconds_to_run(const struct contest *contest, bool trace)
{
    struct error error;
    struct host *host = contest->host;
    const struct value argument = value_i64(contest->argument);
    const uint64_t began = clock_now();
    struct run *run =
        run_create(host->engine, contest->plan,
                   &(struct run_options){.params = &argument, .trace = trace}, &error);
    require(run, &error);
    struct message message;
    for (bool ended = run_start(run); !ended; ended = engine_next(host->engine, &message))
        sem_wait(&host->mail);
    const uint64_t elapsed = clock_now() - began;
    engine_next(host->engine, &message); /* which finds no more, and so asks for the next wake */
    if (run_output(run, 0).as.i64 != contest->expected)
        bench_fail("Taskloom's result is wrong");
    run_destroy(run);
    return (double)elapsed / SECOND;
}

static double sample_ours(void *context)
{
    const struct contest *contest = context;
    return seconds_to_run(contest, false) * contest->scale;
}

static double sample_peer(const struct contest *contest, uint32_t threads)
{
    int64_t result = 0;
    const double seconds = contest->peer(threads, contest->argument, &result);
    if (result != contest->expected)
        bench_fail("Taskflow's result is wrong");
    return seconds * contest->scale;
}

static double sample_one_thread(void *context)
{
    return sample_peer(context, 1);
}

static double sample_all_threads(void *context)
{
    return sample_peer(context, pool_size(((struct contest *)context)->host->pool));
}

static void compare(struct bench *bench, const struct bench_case *spec, const char *graph,
                    struct contest contest)
{
    struct error error;
    struct program program = {0};
    const struct graph_source source = {.label = spec->name, .text = span_of(graph)};
    require(graph_json_read(&program, &source, &error), &error);
    contest.plan = compile(contest.host, &program);
    const struct bench_contender contenders[] = {
        {"Taskloom", sample_ours, &contest},
        {"Taskflow, one thread", contest.peer ? sample_one_thread : NULL, &contest},
        {"Taskflow", contest.peer ? sample_all_threads : NULL, &contest}};
    bench_compare(bench, spec, contenders, COUNT_OF(contenders));
    plan_release(contest.plan);
}

static void measure_tracing(struct bench *bench, struct host *host)
{
    const struct bench_case spec = {.name = "tracing", .unit = "ns/task", .target = 1};
    if (!bench_wants(bench, spec.name))
        return;
    struct program program = {0};
    struct graph *graph = program_add_graph(&program);
    graph_add_output(graph, "n", graph_add_param(graph, "n", GRAPH_NONE));
    const uint32_t count = (uint32_t)bench_size(bench, 1000000, 1000000, 1000);
    const uint32_t op = graph_named_op(graph, TASK_KERNEL, "noop");
    for (uint32_t task = 0; task < count; task++)
        graph_add_after(graph, graph_add_task(graph, op), (uint32_t[]){task - 1}, task > 0);
    const struct contest contest = {.host = host, .plan = compile(host, &program)};
    double added[5];
    for (size_t i = 0; i < COUNT_OF(added); i++)
        added[i] = (seconds_to_run(&contest, true) - seconds_to_run(&contest, false)) * 1e9 / count;
    bench_report(bench, &spec, bench_quantile(added, COUNT_OF(added), 0.5), 50, "limit");
    plan_release(contest.plan);
}

static void run_control_flow(struct bench *bench)
{
    void *module = dlopen(TASKLOOM_BUILD_DIR "/lib/bench-taskflow-control.so", RTLD_NOW);
    const struct control_peer *found = module ? dlsym(module, "bench_control_peer") : NULL;
    const struct control_peer peer = found ? *found : (struct control_peer){0};
    struct host host;
    host_init(&host);
    const int64_t passes = (int64_t)bench_size(bench, 5000000, 2000000, 10000);
    compare(bench, &(struct bench_case){.name = "loop", .unit = "ns/pass", .target = 2}, loop_graph,
            (struct contest){&host, NULL, peer.loop, passes, passes, 1e9 / (double)passes});
    const bool smoke = bench_options(bench)->effort == BENCH_SMOKE;
    compare(bench, &(struct bench_case){.name = "fib", .unit = "ms", .target = 2}, fib_graph,
            (struct contest){&host, NULL, peer.fib, smoke ? 10 : 25, smoke ? 55 : 75025, 1e3});
    measure_tracing(bench, &host);
    host_fini(&host);
}

BENCH_SUITE("control", run_control_flow)
