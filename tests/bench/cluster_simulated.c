/* One real daemon feeding 10,000 slots of SIMULATED agents. Each is a real TLS connection that
 * speaks the real protocol, but it starts no process: it reports a success after a set time. Slurm
 * is a pair of scripts. */
#include "harness/bench.h"

#include <math.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "base/vec.h"
#include "cluster/agent/uplink.h"

enum {
    CPUS_PER_NODE = 100
};

struct simulated_node {
    struct simulation *simulation;
    struct uplink *uplink;
    Wire__AgentHello hello;
    char name[16];
};

struct simulated_command {
    struct simulated_node *node;
    uint64_t ticket, started;
};

struct simulation {
    uv_loop_t loop;
    uv_timer_t timer;
    struct simulated_node *nodes;
    size_t node_count;
    uint64_t duration;
    VEC(struct simulated_command) commands; /* in the order of their starts, and so of their ends */
    size_t ended;
    pid_t client;
};

static void end_due_commands(struct simulation *simulation)
{
    const uint64_t now = clock_now();
    for (; simulation->ended < simulation->commands.count; simulation->ended++) {
        const struct simulated_command *command = &simulation->commands.items[simulation->ended];
        if (command->started + simulation->duration > now)
            break;
        Wire__AgentOutcome outcome = WIRE__AGENT_OUTCOME__INIT;
        outcome.started_unix_ns = clock_wall() - simulation->duration;
        outcome.duration_ns = simulation->duration;
        Wire__AgentReport report = WIRE__AGENT_REPORT__INIT;
        report.ticket = command->ticket;
        report.outcome = &outcome;
        uplink_send(command->node->uplink, WIRE__AGENT_VERB__VERB_AGENT_REPORT, &report);
    }
}

static void on_connected(void *data)
{
    const struct simulated_node *node = data;
    uplink_send(node->uplink, WIRE__AGENT_VERB__VERB_AGENT_INVENTORY, NULL);
}

static void on_order(void *data, Wire__AgentVerb verb, const void *message)
{
    struct simulated_node *node = data;
    if (verb != WIRE__AGENT_VERB__VERB_AGENT_START)
        return;
    const Wire__AgentStart *start = message;
    mem_check(vec_push(&node->simulation->commands,
                       (struct simulated_command){node, start->ticket, clock_now()}));
    end_due_commands(node->simulation);
}

static void on_ended(void *data, const struct error *error)
{
    (void)data;
    bench_fail("a simulated agent was sent away: %s", error ? error->message : "dismissed");
}

static void on_timer(uv_timer_t *timer)
{
    struct simulation *simulation = timer->data;
    end_due_commands(simulation);
    int status;
    if (waitpid(simulation->client, &status, WNOHANG) != simulation->client)
        return;
    if (status != 0)
        bench_fail("the job on simulated agents failed");
    for (size_t i = 0; i < simulation->node_count; i++)
        uplink_destroy(simulation->nodes[i].uplink);
    uv_close((uv_handle_t *)timer, NULL);
}

/* `sbatch` keeps the script for us, and `squeue` says that its job is running. */
static void fake_slurm(const char *directory)
{
    static const char *const scripts[][2] = {
        {"sbatch", "#!/bin/sh\nsed '1,/--agent/d' >\"$0.new\"; mv \"$0.new\" \"$0.out\"; echo 1\n"},
        {"squeue",
         "#!/bin/sh\nfor name; do :; done; echo \"1|RUNNING|UNLIMITED|${name#--name=}|None\"\n"}};
    for (size_t i = 0; i < 2; i++) {
        struct error error;
        char *path = mem_printf("%s/%s", directory, scripts[i][0]);
        if (!io_replace_file(path, scripts[i][1], strlen(scripts[i][1]), 0700, &error))
            bench_fail("%s", error.message);
        free(path);
    }
}

static void connect_nodes(struct simulation *simulation, const char *directory)
{
    static const struct uplink_events events = {on_connected, on_order, NULL, on_ended};
    char *path = mem_printf("%s/sbatch.out", directory);
    struct buffer text = {0};
    struct error error;
    for (uint64_t deadline = clock_now() + 60 * SECOND;
         !io_read_file(path, 1 << 20, &text, &error);)
        if (usleep(1000) != 0 || clock_now() > deadline)
            bench_fail("the daemon asked for no allocation");
    struct agent_credential credential;
    if (!agent_credential_read(&credential, buffer_text(&text), &error))
        bench_fail("%s", error.message);
    for (size_t i = 0; i < simulation->node_count; i++) {
        struct simulated_node *node = &simulation->nodes[i];
        *node = (struct simulated_node){.simulation = simulation, .hello = WIRE__AGENT_HELLO__INIT};
        (void)snprintf(node->name, sizeof node->name, "simulated%zu", i);
        node->hello.node = agent_bytes(node->name, strlen(node->name));
        node->hello.cpus = CPUS_PER_NODE;
        node->hello.memory = UINT64_C(1) << 40;
        node->uplink =
            uplink_create(&simulation->loop, &credential, &node->hello, &events, node, &error);
        if (!node->uplink)
            bench_fail("%s", error.message);
    }
    buffer_fini(&text);
    free(path);
}

/* Runs a sweep of `count` to its end, and leaves every start in simulation->commands. */
static void simulate(struct simulation *simulation, size_t count)
{
    const char *directory = bench_directory();
    fake_slurm(directory);
    struct bench_daemon daemon = {0};
    bench_daemon_start(&daemon, (const char *[]){"--agent-listen", "127.0.0.1:0", NULL});
    char *taskloom = bench_built("taskloom");
    char *search = mem_printf("PATH=%s:/usr/bin:/bin", directory);
    char *range = mem_printf("i=1..%zu", count);
    bench_execute((const char *[]){"env", search, taskloom, "queue", "add", "--server",
                                   daemon.socket, "q", NULL},
                  directory, NULL);
    simulation->client =
        bench_spawn((const char *[]){taskloom, "run", "--server", daemon.socket, "--where", "q",
                                     "--each", range, "--", "simulated", "{i}", NULL},
                    directory, NULL);
    mem_check(uv_loop_init(&simulation->loop) == 0);
    simulation->nodes = mem_array(struct simulated_node, simulation->node_count);
    connect_nodes(simulation, directory);
    (void)uv_timer_init(&simulation->loop, &simulation->timer);
    simulation->timer.data = simulation;
    (void)uv_timer_start(&simulation->timer, on_timer, 1, 1);
    (void)uv_run(&simulation->loop, UV_RUN_DEFAULT);
    (void)uv_loop_close(&simulation->loop);
    bench_stop(daemon.pid);
    if (simulation->commands.count != count)
        bench_fail("%zu commands were started, not %zu", simulation->commands.count, count);
    free(simulation->nodes);
    free(range);
    free(search);
    free(taskloom);
}

/* From when the first round of slots is full to the last start. */
static double percent_busy(const struct simulation *simulation, size_t slots)
{
    const uint64_t from = simulation->commands.items[slots - 1].started;
    const uint64_t to = vec_last(&simulation->commands).started;
    double busy = 0;
    vec_each (&simulation->commands, command)
        busy += fmax(0, fmin((double)(command->started + simulation->duration), (double)to) -
                            fmax((double)command->started, (double)from));
    return 100 * busy / ((double)slots * (double)(to - from));
}

static void run_simulated(struct bench *bench)
{
    const size_t nodes = bench_size(bench, 100, 100, 2);
    const size_t slots = nodes * CPUS_PER_NODE;
    const struct bench_case busy = {
        .name = "simulated/busy", .unit = "% of slots", .rate = true, .target = 1};
    if (bench_wants(bench, busy.name)) {
        struct simulation simulation = {
            .node_count = nodes, .duration = bench_size(bench, 1000, 1000, 20) * MILLISECOND};
        simulate(&simulation, slots * bench_size(bench, 10, 5, 2));
        bench_report(bench, &busy, percent_busy(&simulation, slots), 95, "limit");
        vec_fini(&simulation.commands);
    }
    const struct bench_case rate = {
        .name = "simulated/saturation", .unit = "commands/s", .rate = true};
    if (bench_wants(bench, rate.name)) {
        struct simulation simulation = {.node_count = nodes};
        const size_t count = slots * bench_size(bench, 30, 10, 2);
        simulate(&simulation, count);
        const uint64_t time =
            vec_last(&simulation.commands).started - simulation.commands.items[0].started;
        bench_report(bench, &rate, (double)count * SECOND / (double)time, NAN, NULL);
        vec_fini(&simulation.commands);
    }
}

BENCH_SUITE("cluster", run_simulated)
