/*
 * A registered graph of 30 plugin kernels, called 1,000 times a second: one source, four branches
 * of seven stages, and a sink. The peer is Taskflow in process, with its buffers allocated ahead
 * and written in place, plus a relay of blocking sockets with as many hops as a call has.
 */
#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "data/kernels.h"
#include "harness/bench.h"
#include "harness/runtime.h"
#include "pool/topology.h"
#include "taskloom.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PLUGIN_FOLDER TASKLOOM_BUILD_DIR "/lib/bench-data"
#define PLUGIN PLUGIN_FOLDER "/pipeline.so"

enum {
    STAGES = 7,
    TASKS = 2 + BRANCHES * STAGES,
    SEED = 7,
    WARM_UP = 10,
    MAX_SAMPLES = 10000
};

/* Task 0 is the source, 1 to 28 are the branches' stages, a stage at a time, and 29 is the sink. */
static uint32_t parent_of(uint32_t task)
{
    return task > BRANCHES ? task - BRANCHES : 0;
}

static uint32_t rounds_of(uint32_t task)
{
    return 1 + task % 3;
}

/* In microseconds, and in memory that a child shares. */
struct samples {
    size_t count;
    double items[MAX_SAMPLES];
};

/* A call that ends late delays the next, and is not caught up on. */
static void paced(void (*once)(void *), void *context, size_t count, struct samples *samples)
{
    for (size_t i = 0; i < WARM_UP + count; i++) {
        const uint64_t start = clock_now(), next = start + MILLISECOND;
        once(context);
        if (i >= WARM_UP)
            samples->items[samples->count++] = (double)(clock_now() - start) / MICROSECOND;
        const struct timespec until = {(time_t)(next / SECOND), (long)(next % SECOND)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
}

static double quantile(struct samples *samples, double fraction)
{
    return samples->count ? bench_quantile(samples->items, samples->count, fraction) : NAN;
}

struct in_process {
    struct workload workload;
    const struct pipeline_functions *functions;
    uint32_t *buffers[1 + BRANCHES];
    uint32_t result, expected;
    const struct runtime *runtime;
    void *executor, *graph;
    size_t count;
    struct samples *samples;
};

static uint32_t *buffer_of(const struct in_process *peer, uint32_t task)
{
    return peer->buffers[task ? 1 + (task - 1) % BRANCHES : 0];
}

static void run_task(struct workload *workload, uint32_t task)
{
    struct in_process *peer = (struct in_process *)workload;
    if (task == 0)
        peer->functions->source(peer->buffers[0], SEED);
    else if (task < TASKS - 1)
        peer->functions->mix(buffer_of(peer, task), buffer_of(peer, parent_of(task)),
                             rounds_of(task));
    else
        peer->result = peer->functions->sink((const uint32_t *const *)peer->buffers + 1);
}

static void allocate_buffers(struct in_process *peer)
{
    for (int i = 0; i <= BRANCHES; i++)
        peer->buffers[i] = mem_must(aligned_alloc(64, BUFFER_WORDS * sizeof(uint32_t)));
}

static void free_buffers(struct in_process *peer)
{
    for (int i = 0; i <= BRANCHES; i++)
        free(peer->buffers[i]);
}

/* Runs the functions one by one, for the right result and for their lengths. */
static void prepare(struct in_process *peer)
{
    void *plugin = dlopen(PLUGIN, RTLD_NOW);
    peer->functions = plugin ? dlsym(plugin, "pipeline_functions") : NULL;
    if (!peer->functions)
        bench_fail("cannot load " PLUGIN);
    allocate_buffers(peer);
    double lengths[TASKS];
    for (int pass = 0; pass < 20; pass++) {
        for (uint32_t task = 0; task < TASKS; task++) {
            const uint64_t start = clock_now();
            run_task(&peer->workload, task);
            lengths[task] =
                fmin(pass ? lengths[task] : INFINITY, (double)(clock_now() - start) / 1e3);
        }
    }
    peer->expected = peer->result;
    free_buffers(peer);
    bench_note("the pipeline's kernels take from %.0f to %.0f us",
               bench_quantile(lengths, TASKS, 0), bench_quantile(lengths, TASKS, 1));
}

static void run_taskflow(void *context)
{
    struct in_process *peer = context;
    peer->result = 0;
    peer->runtime->run(peer->executor, peer->graph);
    if (peer->result != peer->expected)
        bench_fail("Taskflow's result is wrong");
}

static void time_taskflow(void *context)
{
    struct in_process *peer = context;
    uint32_t starts[TASKS + 1] = {0}, parents[TASKS + BRANCHES], count = 0;
    for (uint32_t task = 1; task < TASKS; task++) {
        for (uint32_t i = 0; i < (task == TASKS - 1 ? BRANCHES : 1); i++)
            parents[count++] = parent_of(task) + i;
        starts[task + 1] = count;
    }
    const struct shape shape = {
        .count = TASKS, .ordered = true, .starts = starts, .parents = parents};
    peer->graph = peer->runtime->build(peer->executor, &shape, &peer->workload);
    paced(run_taskflow, peer, peer->count, peer->samples);
}

/* In a process of its own, so that none of its threads is left. Without Taskflow, adds nothing. */
static void sample_taskflow(struct in_process *peer)
{
    const pid_t child = bench_fork();
    if (child == 0) {
        void *module = dlopen(TASKLOOM_BUILD_DIR "/lib/bench-taskflow.so", RTLD_NOW);
        const struct topology *topology = topology_create(NULL, NULL);
        if (!module || !topology)
            _exit(0);
        int *cpus = mem_array(int, topology->usable);
        for (uint32_t i = 0; i < topology->usable; i++)
            cpus[i] = topology->cpus[i].id;
        allocate_buffers(peer);
        peer->runtime = dlsym(module, "bench_runtime");
        peer->executor =
            peer->runtime->open(&(struct runtime_options){topology->usable, cpus, false});
        peer->runtime->host(peer->executor, time_taskflow, peer);
        _exit(0);
    }
    int status = 0;
    if (waitpid(child, &status, 0) != child || status != 0)
        bench_fail("Taskflow's process failed");
}

static void relay_once(void *socket)
{
    char byte = 0;
    if (write(*(int *)socket, &byte, 1) != 1 || read(*(int *)socket, &byte, 1) != 1)
        bench_fail("the relay broke");
}

/* Each process passes a byte on to the next, and the answer back. */
static void sample_relay(int hops, size_t count, struct samples *samples)
{
    pid_t children[3];
    int next = -1;
    for (int hop = 0; hop < hops; hop++) {
        int pair[2];
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0)
            bench_fail("cannot make a socket");
        children[hop] = bench_fork();
        if (children[hop] == 0) {
            close(pair[0]);
            for (char byte; read(pair[1], &byte, 1) == 1;) {
                if (next >= 0)
                    relay_once(&next);
                (void)io_write_all(pair[1], &byte, 1);
            }
            _exit(0);
        }
        close(pair[1]);
        io_close(&next);
        next = pair[0];
    }
    paced(relay_once, &next, count, samples);
    close(next);
    for (int hop = 0; hop < hops; hop++)
        waitpid(children[hop], NULL, 0);
}

struct caller {
    tl_client *client;
    uint32_t expected;
};

static void call_once(void *context)
{
    const struct caller *caller = context;
    tl_reply *reply = tl_call(caller->client, "pipeline", NULL);
    if (tl_result(reply) != TL_OK || tl_output(reply, NULL).as.i64 != caller->expected)
        bench_fail("the call's result is wrong: %s", tl_message(reply));
    tl_release(reply);
}

static void register_pipeline(tl_client *client, bool hosted)
{
    tl_graph *graph = tl_graph_create();
    if (hosted)
        tl_set_json(graph, TL_GRAPH, "plugins", "[\"" PLUGIN "\"]");
    tl_input(graph, tl_compute(graph, NULL, "source"), tl_constant(graph, tl_int(SEED)));
    for (uint32_t task = 1; task < TASKS - 1; task++) {
        tl_input(graph, tl_compute(graph, NULL, "mix"), parent_of(task));
        tl_input(graph, task, tl_constant(graph, tl_int(rounds_of(task))));
    }
    const tl_task sink = tl_compute(graph, NULL, "sink");
    for (uint32_t i = 0; i < BRANCHES; i++)
        tl_input(graph, sink, parent_of(sink) + i);
    tl_export(graph, "total", sink);
    tl_reply *reply = tl_register(client, "pipeline", graph);
    if (tl_result(reply) != TL_OK)
        bench_fail("%s", tl_message(reply));
    tl_release(reply);
    tl_graph_destroy(graph);
}

static void compare(struct bench *bench, struct in_process *peer, const char *name, bool hosted)
{
    struct bench_daemon daemon = {0};
    bench_daemon_start(&daemon, hosted ? NULL : (const char *[]){"--plugins", PLUGIN_FOLDER, NULL});
    struct caller caller = {tl_connect(daemon.socket, TL_NO_START, NULL), peer->expected};
    if (!caller.client)
        bench_fail("cannot reach the daemon");
    register_pipeline(caller.client, hosted);

    /* Many short turns: a shared machine changes its speed by half from one second to the next. */
    struct samples *ours =
        mmap(NULL, 3 * sizeof *ours, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    mem_check(ours != MAP_FAILED);
    struct samples *work = peer->samples = ours + 1, *relay = ours + 2;
    for (uint64_t round = bench_size(bench, 100, 40, 1); round > 0; round--) {
        paced(call_once, &caller, peer->count, ours);
        sample_taskflow(peer);
        sample_relay(hosted ? 3 : 2, peer->count / 3, relay);
    }
    bench_note("%s: Taskflow takes %.0f us and the relay %.0f", name, quantile(work, 0.5),
               quantile(relay, 0.5));
    for (int tail = 0; tail < 2; tail++) {
        const double fraction = tail ? 0.99 : 0.5;
        char label[64];
        snprintf(label, sizeof label, "%s%s", name, tail ? "-p99" : "");
        bench_report(bench, &(struct bench_case){label, "us", .target = tail ? 0 : 1 / 1.25},
                     quantile(ours, fraction), quantile(work, fraction) + quantile(relay, 0.5),
                     "taskflow+relay");
    }
    munmap(ours, 3 * sizeof *ours);
    tl_disconnect(caller.client);
    bench_stop(daemon.pid);
}

static void run_suite(struct bench *bench)
{
    static const char *const names[] = {"pipeline/installed", "pipeline/hosted"};
    struct in_process peer = {.workload.body = run_task, .count = bench_size(bench, 100, 50, 3)};
    for (int hosted = 0; hosted < 2; hosted++) {
        if (!bench_wants(bench, names[hosted]))
            continue;
        if (!peer.functions)
            prepare(&peer);
        compare(bench, &peer, names[hosted], hosted);
    }
}

BENCH_SUITE("data", run_suite)
