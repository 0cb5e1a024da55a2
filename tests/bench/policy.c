/* The admission policy in simulation: recorded workflows on a virtual clock, at several numbers of
 * slots. A makespan is given as a multiple of max(work / slots, critical path), which no schedule
 * can beat, and a case is the geometric mean over all workflows and slot counts. */
#include "policy/policy.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/mem.h"
#include "graph/builder.h"
#include "harness/bench.h"
#include "harness/shape.h"
#include "policy/forecast.h"

#include <math.h>

enum order {
    FIRST_COME,
    UNLEARNED,
    LEARNED,
    NOISY, /* each learned duration is off by up to 30% */
    ORDER_COUNT
};

static const struct policy_amounts one_cpu = {.of = {[POLICY_CPUS] = 1}};

struct task {
    struct policy_request request;
    struct heap_node running;
    uint64_t duration, end;
    uint32_t unmet;
    VEC(uint32_t) children;
};

struct simulation {
    const struct shape *shape;
    struct program program;
    struct task *tasks;
    double work, critical_path;
};

struct totals {
    bool verbose;
    double log_sums[ORDER_COUNT];
    unsigned cases;
    uint64_t seed;
};

static struct task *task_at(const struct heap_node *node)
{
    return container_of(unconst(node), struct task, running);
}

static bool ends_sooner(const struct heap_node *a, const struct heap_node *b)
{
    return task_at(a)->end != task_at(b)->end ? task_at(a)->end < task_at(b)->end : a < b;
}

static void simulation_init(struct simulation *simulation, const struct shape *shape)
{
    *simulation =
        (struct simulation){.shape = shape, .tasks = mem_array(struct task, shape->count)};
    struct graph *graph = mem_must(program_add_graph(&simulation->program));
    for (uint32_t task = 0; task < shape->count; task++) {
        graph_add_task(graph, graph_op(graph, TASK_RUN, 0));
        graph_set_text(graph, task, KEY_SCRIPT, "true");
        graph_add_after(graph, task, shape->parents + shape->starts[task],
                        shape->starts[task + 1] - shape->starts[task]);
    }
    struct error error;
    if (!program_seal(&simulation->program, &error) ||
        !program_validate(&simulation->program, &PROGRAM_DEFAULT_LIMITS, &error))
        bench_fail("%s: %s", shape->name, error.message);

    for (uint32_t position = 0; position < shape->count; position++) {
        const uint32_t index = graph_ordered(graph, position);
        struct task *task = &simulation->tasks[index];
        for (uint32_t edge = shape->starts[index]; edge < shape->starts[index + 1]; edge++) {
            struct task *parent = &simulation->tasks[shape->parents[edge]];
            mem_check(vec_push(&parent->children, index));
            task->end = MAX(task->end, parent->end);
        }
        task->duration = (uint64_t)(shape->seconds[index] * 1e9);
        task->end += task->duration;
        simulation->work += (double)task->duration;
        simulation->critical_path = MAX(simulation->critical_path, (double)task->end);
    }
}

static void simulation_fini(struct simulation *simulation)
{
    for (uint32_t task = 0; task < simulation->shape->count; task++)
        vec_fini(&simulation->tasks[task].children);
    free(simulation->tasks);
    program_fini(&simulation->program);
}

/* As in the daemon, what one run learned reaches the next in its stored form. */
static uint64_t *paths_for(const struct simulation *simulation, enum order order, uint64_t *seed)
{
    const struct graph *graph = program_graph(&simulation->program, 0);
    if (order == FIRST_COME)
        return mem_array(uint64_t, simulation->shape->count);
    struct forecast earlier = {0};
    for (uint32_t task = 0; order != UNLEARNED && task < simulation->shape->count; task++) {
        const double factor = order == NOISY ? 0.7 + random_below(seed, 6001) / 1e4 : 1;
        forecast_learn(&earlier, graph, task,
                       (uint64_t)((double)simulation->tasks[task].duration * factor));
    }
    struct buffer stored = {0};
    struct forecast forecast = {0};
    mem_check(forecast_pack(&earlier, &stored));
    forecast_unpack(&forecast, (struct span){stored.data, stored.size});
    uint64_t *paths = mem_must(forecast_paths(&forecast, graph));
    buffer_fini(&stored);
    forecast_fini(&earlier);
    forecast_fini(&forecast);
    return paths;
}

static double makespan(const struct simulation *simulation, const uint64_t *paths, uint64_t slots)
{
    const struct shape *shape = simulation->shape;
    struct policy *policy = policy_create();
    struct policy_node *node = policy_node_create(&(struct policy_amounts){.of = {slots}});
    struct policy_job *job = policy_job_create(policy, 0);
    for (uint32_t index = 0; index < shape->count; index++) {
        struct task *task = &simulation->tasks[index];
        task->request = (struct policy_request){.demand = &one_cpu, .path = paths[index]};
        task->unmet = shape->starts[index + 1] - shape->starts[index];
        if (!task->unmet)
            policy_enqueue(job, &task->request);
    }
    struct heap running = {.before = ends_sooner};
    uint64_t now = 0;
    for (uint32_t left = shape->count; left; left--) {
        for (struct policy_request *next; (next = policy_next(policy, node));) {
            struct task *task = container_of(next, struct task, request);
            task->end = now + task->duration;
            mem_check(heap_push(&running, &task->running));
        }
        if (!heap_top(&running) || running.nodes.count > slots)
            bench_fail("%s: %zu tasks run in the simulation", shape->name, running.nodes.count);
        struct task *ended = task_at(heap_pop(&running));
        now = ended->end;
        policy_remove(&ended->request);
        vec_each (&ended->children, child) {
            if (--simulation->tasks[*child].unmet == 0)
                policy_enqueue(job, &simulation->tasks[*child].request);
        }
    }
    heap_fini(&running);
    policy_job_destroy(job);
    policy_node_destroy(node);
    policy_destroy(policy);
    return (double)now;
}

static void simulate(const struct shape *shape, void *context)
{
    struct totals *totals = context;
    struct simulation simulation;
    simulation_init(&simulation, shape);
    for (uint64_t slots = 2; slots <= 128 && simulation.work > 0; slots *= 4) {
        const double bound = MAX(simulation.work / (double)slots, simulation.critical_path);
        double ratios[ORDER_COUNT];
        for (enum order order = 0; order < ORDER_COUNT; order++) {
            uint64_t *paths = paths_for(&simulation, order, &totals->seed);
            ratios[order] = makespan(&simulation, paths, slots) / bound;
            totals->log_sums[order] += log(ratios[order]);
            free(paths);
        }
        totals->cases++;
        if (totals->verbose)
            bench_note("%s on %u slots: first-come %.3f, unlearned %.3f, learned %.3f, noisy %.3f",
                       shape->name, (unsigned)slots, ratios[FIRST_COME], ratios[UNLEARNED],
                       ratios[LEARNED], ratios[NOISY]);
    }
    simulation_fini(&simulation);
}

static void report_makespans(struct bench *bench)
{
    const struct bench_options *options = bench_options(bench);
    struct totals totals = {.verbose = options->verbose};
    if (options->traces)
        shape_each_trace(options->traces, simulate, &totals);
    if (!totals.cases) {
        bench_note("the simulation needs --traces, a folder of WfFormat files");
        return;
    }
    bench_note("geometric means over %u cases", totals.cases);
    double means[ORDER_COUNT];
    for (enum order order = 0; order < ORDER_COUNT; order++)
        means[order] = exp(totals.log_sums[order] / totals.cases);
    const struct {
        const char *name;
        enum order order;
        bool against_limit;
        double target;
    } cases[] = {{"learned", LEARNED, false, 1},
                 {"learned-bound", LEARNED, true, 1},
                 {"noisy", NOISY, false, 0},
                 {"unlearned", UNLEARNED, false, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (bench_wants(bench, cases[i].name))
            bench_report(bench,
                         &(struct bench_case){
                             .name = cases[i].name, .unit = "x bound", .target = cases[i].target},
                         means[cases[i].order], cases[i].against_limit ? 1.05 : means[FIRST_COME],
                         cases[i].against_limit ? "limit" : "first-come");
    }
}

/* A grant and its end, with this many requests waiting: a hundred to a job, of three sizes. */
static double decision_time(size_t count, uint64_t decisions)
{
    static const struct policy_amounts demands[] = {{{1}}, {{2}}, {{4, 1000}}};
    struct policy *policy = policy_create();
    struct policy_node *node = policy_node_create(&(struct policy_amounts){.of = {4, 1000}});
    struct policy_request *requests = mem_array(struct policy_request, count);
    uint64_t seed = 0;
    struct policy_job *job = NULL;
    for (size_t i = 0; i < count; i++) {
        if (i % 100 == 0)
            job = policy_job_create(policy, random_below(&seed, 50));
        requests[i].demand = &demands[i % COUNT_OF(demands)];
        requests[i].path = random_next(&seed);
        policy_enqueue(job, &requests[i]);
    }
    const uint64_t start = clock_now();
    for (uint64_t i = 0; i < decisions; i++) {
        struct policy_request *next = policy_next(policy, node);
        policy_remove(next);
        next->path = random_next(&seed);
        policy_enqueue(next->job, next);
    }
    const double each = (double)(clock_now() - start) / (double)decisions;
    for (size_t i = count; i-- > 0;) {
        policy_remove(&requests[i]);
        if (i % 100 == 0)
            policy_job_destroy(requests[i].job);
    }
    free(requests);
    policy_node_destroy(node);
    policy_destroy(policy);
    return each;
}

static void policy_suite(struct bench *bench)
{
    report_makespans(bench);
    for (size_t count = 1000; count <= bench_size(bench, 1000000, 1000000, 1000); count *= 10) {
        char *name = mem_printf("decision-%zu", count);
        if (bench_wants(bench, name))
            bench_report(bench, &(struct bench_case){.name = name, .unit = "ns"},
                         decision_time(count, bench_size(bench, 500000, 200000, 1000)), NAN, NULL);
        free(name);
    }
}

BENCH_SUITE("policy", policy_suite)
