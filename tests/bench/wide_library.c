/* The steps of `wide` that go through the library. */
#include "wide.h"

#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "harness/shape.h"

#include <inttypes.h>
#include <stdio.h>

#define WINDOW 256

typedef tl_reply *requester(const struct stage *stage, tl_graph *graph, uint64_t index);

static void settle(tl_reply *reply)
{
    tl_release(succeeded(reply));
}

static struct short_text numbered(uint64_t number)
{
    struct short_text name;
    (void)snprintf(name.text, sizeof name.text, "t%" PRIu64, number);
    return name;
}

static void expect(tl_reply *reply, uint64_t number)
{
    if (tl_output(succeeded(reply), NULL).as.i64 != (int64_t)number)
        bench_fail("a reply is not %" PRIu64, number);
    tl_release(reply);
}

/* Makes requests 1 to `size`, each with an empty graph. With `echoes`, each gives its number. */
static void pipeline(const struct stage *stage, requester *request, bool echoes)
{
    tl_reply *window[WINDOW];
    tl_graph *graph = tl_graph_create();
    for (uint64_t i = 1; i <= stage->size + WINDOW; i++) {
        if (i > WINDOW && echoes)
            expect(window[i % WINDOW], i - WINDOW);
        else if (i > WINDOW)
            settle(window[i % WINDOW]);
        tl_graph_clear(graph);
        if (i <= stage->size)
            window[i % WINDOW] = request(stage, graph, i);
    }
    tl_graph_destroy(graph);
}

/* Defines a step from the body of its requester, which follows. */
#define PIPELINED(name, echoes) \
    static requester name##_request; \
    void name(const struct stage *stage) \
    { \
        pipeline(stage, name##_request, echoes); \
    } \
    static tl_reply *name##_request(const struct stage *stage, \
                                    __attribute__((unused)) tl_graph *graph, \
                                    __attribute__((unused)) uint64_t index)

static tl_graph *giving(tl_graph *graph, tl_value value)
{
    const tl_task same = tl_compute(graph, "same", "identity");
    tl_input(graph, same, tl_constant(graph, value));
    tl_export(graph, "same", same);
    return graph;
}

PIPELINED(wide_submit_jobs, false)
{
    return tl_submit(stage->client, giving(graph, tl_int((int64_t)index)), NULL);
}

/* Behind job 1. */
PIPELINED(wide_submit_held_jobs, false)
{
    tl_shell(graph, "task", "true");
    return tl_submit(stage->client, graph, &(tl_options){.after = &(tl_job){1}, .after_count = 1});
}

/* Each behind the one before, which must exist by then, from job 1 on. */
void wide_submit_chained_jobs(const struct stage *stage)
{
    tl_graph *graph = giving(tl_graph_create(), tl_int(0));
    for (tl_job job = 1; job <= stage->size; job++)
        settle(tl_submit(stage->client, graph, &(tl_options){.after = &job, .after_count = 1}));
    tl_graph_destroy(graph);
}

PIPELINED(wide_submit_sleepers, false)
{
    tl_command(graph, numbered(index).text, (const char *const[]){"sleep", "3600", NULL});
    return tl_submit(stage->client, graph, NULL);
}

/* To job 1, which has a task t0. */
static tl_reply *add(const struct stage *stage, tl_graph *graph, tl_task task, uint64_t index)
{
    tl_after(graph, task, tl_earlier(graph, numbered(shape_mix(index) % index).text));
    return tl_add(stage->client, 1, graph);
}

PIPELINED(wide_add_kernels, false)
{
    return add(stage, graph, tl_compute(graph, numbered(index).text, "noop"), index);
}

PIPELINED(wide_add_commands, false)
{
    return add(stage, graph, tl_shell(graph, numbered(index).text, "true"), index);
}

PIPELINED(wide_step, false)
{
    return tl_step(stage->client, 1);
}

PIPELINED(wide_set_variables, false)
{
    return tl_var_set(stage->client, numbered(index).text, tl_int((int64_t)index));
}

PIPELINED(wide_get_variables, true)
{
    return tl_var_get(stage->client, numbered(index).text);
}

PIPELINED(wide_register_graphs, false)
{
    return tl_register(stage->client, numbered(index).text, giving(graph, tl_int((int64_t)index)));
}

PIPELINED(wide_call_graphs, true)
{
    return tl_call(stage->client, numbered(index).text, NULL);
}

PIPELINED(wide_create_tokens, false)
{
    return tl_query(stage->client, "token_create", NULL);
}

void wide_push_and_pop(const struct stage *stage)
{
    tl_reply **pushes = mem_array(tl_reply *, stage->size);
    for (uint64_t i = 0; i < stage->size; i++)
        pushes[i] = tl_push(stage->client, "own", tl_int((int64_t)i));
    for (uint64_t i = 0; i < stage->size; i++)
        expect(tl_pop(stage->client, "own", NULL, NULL), i);
    for (uint64_t i = 0; i < stage->size; i++)
        settle(pushes[i]);
    free(pushes);
}

/* Every future is kept. */
void wide_queue_lazily(const struct stage *stage)
{
    const tl_future one = tl_lazy_value(stage->client, tl_int(1));
    tl_future total = one;
    for (uint64_t i = 1; i < stage->size; i++)
        total = tl_lazy(stage->client, "add", (tl_future[]){total, one}, 2);
    expect(tl_lazy_read(stage->client, total), stage->size);
}

static tl_graph *load(const struct stage *stage)
{
    tl_error error;
    tl_graph *graph = tl_graph_load(stage->input, NULL, &error);
    if (!graph)
        bench_fail("%s", error.message);
    return graph;
}

void wide_run_file(const struct stage *stage)
{
    tl_graph *graph = load(stage);
    settle(tl_run(stage->client, graph, NULL));
    tl_graph_destroy(graph);
}

void wide_call_file(const struct stage *stage)
{
    tl_graph *graph = load(stage);
    settle(tl_call_graph(stage->client, graph, NULL));
    tl_graph_destroy(graph);
}

/* In the worst order: all tasks, and then their edges and keys from the last to the first. */
void wide_build_and_run(const struct stage *stage)
{
    tl_graph *graph = tl_graph_create();
    tl_task *tasks = mem_array(tl_task, stage->size);
    for (uint64_t i = 0; i < stage->size; i++)
        tasks[i] = tl_compute(graph, numbered(i).text, "noop");
    for (uint64_t i = stage->size - 1; i > 0; i--) {
        tl_after(graph, tasks[i], tasks[shape_mix(i) % i]);
        tl_input(graph, tasks[i], tl_constant(graph, tl_int((int64_t)i)));
        tl_set(graph, tasks[i], "description", numbered(i).text);
    }
    settle(tl_run(stage->client, graph, NULL));
    free(tasks);
    tl_graph_destroy(graph);
}

/* Free its data. */
static tl_value large_tensor(const struct stage *stage, uint64_t *count)
{
    *count = stage->size * 1024 / sizeof(int64_t);
    int64_t *items = mem_array(int64_t, *count);
    for (uint64_t i = 0; i < *count; i++)
        items[i] = (int64_t)i;
    return tl_tensor(TL_I64, 1, count, items);
}

void wide_save_tensor(const struct stage *stage)
{
    uint64_t count = 0;
    const tl_value tensor = large_tensor(stage, &count);
    char *path = mem_printf("%s.npy", stage->input);
    tl_error error;
    if (!tl_npy_save(tensor, path, &error))
        bench_fail("%s", error.message);
    free(path);
    free(unconst(tensor.data));
}

void wide_echo_value(const struct stage *stage)
{
    uint64_t count = 0;
    const tl_value tensor = large_tensor(stage, &count);
    tl_graph *graph = giving(tl_graph_create(), tensor);
    tl_reply *reply = succeeded(tl_call_graph(stage->client, graph, NULL));
    const tl_value echo = tl_output(reply, NULL);
    if (echo.size != tensor.size || memcmp(echo.data, tensor.data, echo.size) != 0)
        bench_fail("a tensor came back changed");
    tl_release(reply);
    tl_graph_destroy(graph);
    free(unconst(tensor.data));
}

void wide_show(const struct stage *stage)
{
    tl_reply *reply = tl_show(stage->client, 1);
    if (!tl_json(reply))
        bench_fail("%s", tl_message(reply));
    tl_release(reply);
}

static void count_bytes(const tl_chunk *chunk, void *total)
{
    *(uint64_t *)total += chunk->size;
}

void wide_read_logs(const struct stage *stage)
{
    uint64_t total = 0;
    settle(
        tl_logs(stage->client, 1, &(tl_log_options){.callback = count_bytes, .context = &total}));
    if (total < stage->size)
        bench_fail("the logs have only %" PRIu64 " bytes", total);
}
