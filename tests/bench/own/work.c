#include "own/work.h"

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "own/functions.h"

#include <stdio.h>

/* ---- In process ---- */

static struct own_work *work_of(struct workload *workload)
{
    return container_of(workload, struct own_work, checked.workload);
}

static inline uint64_t mix_parents(const struct own_work *work, uint32_t task)
{
    const struct shape *shape = work->shape;
    uint64_t state = task;
    for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
        state = own_mix(state, work->values[shape->parents[edge]]);
    return state;
}

static void mix(struct workload *workload, uint32_t task)
{
    struct own_work *work = work_of(workload);
    work->values[task] = mix_parents(work, task);
}

static void mix_slowly(struct workload *workload, uint32_t task)
{
    struct own_work *work = work_of(workload);
    work->values[task] = own_churn(mix_parents(work, task), work->steps);
}

static void mix_tensors(struct workload *workload, uint32_t task)
{
    struct own_work *work = work_of(workload);
    const struct shape *shape = work->shape;
    uint64_t *tensor = work->values + (size_t)task * OWN_TENSOR_LENGTH;
    own_tensor_start(tensor, task);
    for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
        own_tensor_mix(tensor, work->values + (size_t)shape->parents[edge] * OWN_TENSOR_LENGTH);
}

static void add(struct workload *workload, uint32_t task)
{
    struct own_work *work = work_of(workload);
    const struct shape *shape = work->shape;
    uint64_t sum = 2 - (shape->starts[task + 1] - shape->starts[task]);
    for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
        sum += work->values[shape->parents[edge]];
    work->values[task] = sum;
}

static const struct {
    const char *kernel;
    void (*body)(struct workload *workload, uint32_t task);
} functions[] = {
    [OWN_MIX] = {"mix", mix},
    [OWN_MIX_1US] = {"mix_slowly", mix_slowly},
    [OWN_INFERRED] = {"mix_inferred", mix},
    [OWN_TENSORS] = {"mix_tensors", mix_tensors},
    [OWN_ARITHMETIC] = {"add", add},
    [OWN_SWEEP] = {"mix", mix},
};

static size_t value_bytes(const struct own_work *work)
{
    return (size_t)work->shape->count * work->width * sizeof *work->values;
}

static void clear_values(struct checked_work *checked)
{
    struct own_work *work = work_of(&checked->workload);
    memset(work->values, 0, value_bytes(work));
}

static bool values_are_right(struct checked_work *checked)
{
    struct own_work *work = work_of(&checked->workload);
    return memcmp(work->values, work->expected, value_bytes(work)) == 0;
}

static uint64_t steps_in_a_microsecond(void)
{
    enum {
        STEPS = 200000
    };
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < 5; i++) {
        const uint64_t start = clock_now();
        (void)own_churn(start, STEPS);
        least = MIN(least, clock_now() - start);
    }
    return (uint64_t)STEPS * 1000 / least;
}

struct own_work *own_work_create(const struct shape *shape, struct own_options options)
{
    struct own_work *work = mem_new(struct own_work);
    *work = (struct own_work){
        .checked = {{functions[options.function].body}, clear_values, values_are_right},
        .options = options,
        .shape = shape,
        .width = options.function == OWN_TENSORS ? OWN_TENSOR_LENGTH : 1,
        .steps = options.function == OWN_MIX_1US ? steps_in_a_microsecond() : 0};
    work->values = mem_must(malloc(value_bytes(work)));
    uint32_t *order = shape_order(shape);
    for (uint32_t i = 0; i < shape->count; i++)
        work->checked.workload.body(&work->checked.workload, order[i]);
    work->last = order[shape->count - 1];
    free(order);
    work->expected = work->values;
    work->values = mem_must(malloc(value_bytes(work)));
    if (options.named) {
        work->names = mem_must(calloc(shape->count, sizeof *work->names));
        for (uint32_t task = 0; task < shape->count; task++)
            (void)snprintf(work->names[task], sizeof *work->names, "t%u", task);
    }
    return work;
}

void own_work_destroy(struct own_work *work)
{
    free(work->values);
    free(work->expected);
    free(work->names);
    free(work);
}

/* ---- Through the library ---- */

static void add_tasks(const struct own_work *work, tl_graph *graph)
{
    const struct shape *shape = work->shape;
    const enum own_function function = work->options.function;
    const char *kernel = functions[function].kernel;
    const tl_ref steps = tl_constant(graph, tl_int((int64_t)work->steps));
    const tl_ref one = tl_constant(graph, tl_int(1));
    for (uint32_t task = 0; task < shape->count; task++) {
        const uint32_t first = shape->starts[task], end = shape->starts[task + 1];
        tl_compute(graph, work->names ? work->names[task] : NULL, kernel);
        for (uint32_t edge = first; edge < end; edge++)
            tl_input(graph, task, shape->parents[edge]);
        if (function == OWN_MIX_1US)
            tl_input(graph, task, steps);
        for (uint32_t count = end - first; function == OWN_ARITHMETIC && count < 2; count++)
            tl_input(graph, task, one);
    }
}

void own_work_build(const struct own_work *work, tl_graph *graph)
{
    tl_graph_clear(graph);
    if (work->options.private)
        tl_set_json(graph, TL_GRAPH, "plugins", "[\"" OWN_PLUGIN "\"]");
    if (work->options.function == OWN_SWEEP) {
        const tl_task sweep = tl_compute(graph, NULL, functions[OWN_SWEEP].kernel);
        tl_input(graph, sweep, tl_each_range(graph, sweep, "i", 0, work->shape->count - 1));
        tl_export(graph, "result", sweep);
        return;
    }
    add_tasks(work, graph);
    tl_export(graph, "result", work->last);
}

static void require_value(const struct own_work *work, tl_value value, const uint64_t *expected,
                          size_t size)
{
    const bool right = value.rank ? value.size == size && memcmp(value.data, expected, size) == 0
                                  : size == sizeof *expected && (uint64_t)value.as.i64 == *expected;
    if (value.type != TL_I64 || !right)
        bench_fail("Taskloom gave a wrong answer on %s", work->shape->name);
}

void own_work_check_reply(const struct own_work *work, tl_reply *reply)
{
    const tl_value result = tl_output(succeeded(reply), NULL);
    if (work->options.function == OWN_SWEEP)
        require_value(work, result, work->expected, value_bytes(work));
    else
        require_value(work, result, work->expected + (size_t)work->last * work->width,
                      work->width * sizeof *work->expected);
    tl_release(reply);
}

void own_work_check_every_task(const struct own_work *work, tl_client *client)
{
    if (work->options.function == OWN_SWEEP)
        return; /* its result is every instance's value already */
    tl_graph *graph = tl_graph_create();
    own_work_build(work, graph);
    const tl_task all = tl_compute(graph, NULL, "concat");
    for (uint32_t task = 0; task < work->shape->count; task++)
        tl_input(graph, all, task);
    tl_export(graph, "all", all);
    tl_reply *reply = succeeded(tl_call_graph(client, graph, NULL));
    require_value(work, tl_output(reply, "all"), work->expected, value_bytes(work));
    tl_release(reply);
    tl_graph_destroy(graph);
}

void own_session_start(struct session *session)
{
    const char *const flags[] = {"--plugins", (OWN_PLUGINS), "--log-level", "warning", NULL};
    *session = (struct session){0};
    bench_daemon_start(&session->daemon, flags);
    session->client = session_connect(session->daemon.socket);
}
