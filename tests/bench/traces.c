/* Recorded workflows through a real daemon and the command line, as commands and as kernels. This
 * suite is a check more than a race: each task must run once, and after its parents. */
#include "base/io.h"
#include "base/mem.h"
#include "base/text.h"
#include "harness/bench.h"
#include "harness/shape.h"

#include <jansson.h>
#include <math.h>
#include <openssl/sha.h>
#include <stdio.h>

enum {
    HEX_SIZE = 2 * SHA256_DIGEST_LENGTH
};

struct replay {
    struct bench *bench;
    struct bench_daemon daemon;
    char *program;
};

static struct short_text task_name(const char *prefix, uint32_t task)
{
    struct short_text name;
    (void)snprintf(name.text, sizeof(name.text), "%s%u", prefix, task);
    return name;
}

static json_t *parent_names(const struct shape *shape, uint32_t task)
{
    json_t *names = json_array();
    for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
        json_array_append_new(names, json_string(task_name("t", shape->parents[edge]).text));
    return names;
}

/* Runs `taskloom VERB [FILE] --json` in `folder`, and gives its document. */
static json_t *ask(const struct replay *replay, const char *folder, const char *verb,
                   const char *file, double *seconds)
{
    char *output = mem_printf("%s/reply.json", folder);
    const char *argv[] = {replay->program, verb, "--server", replay->daemon.socket,
                          "--json",        file, NULL};
    double spent = bench_execute(argv, folder, output);
    if (seconds)
        *seconds = spent;
    json_t *reply = json_load_file(output, 0, NULL);
    if (!reply)
        bench_fail("`taskloom %s` printed no JSON", verb);
    free(output);
    return reply;
}

/* Takes the graph. */
static json_t *run_graph(const struct replay *replay, const char *folder, json_t *graph,
                         double *seconds)
{
    char *path = mem_printf("%s/graph.json", folder);
    if (json_dump_file(graph, path, 0) != 0)
        bench_fail("can't write %s", path);
    json_decref(graph);
    json_t *reply = ask(replay, folder, "run", path, seconds);
    free(path);
    return reply;
}

static void check_journal(const struct shape *shape, const char *folder)
{
    struct error error;
    struct buffer journal = {0};
    char *path = mem_printf("%s/journal", folder);
    if (!io_read_file(path, SIZE_MAX, &journal, &error))
        bench_fail("%s", error.message);
    bool *ran = mem_array(bool, shape->count);
    uint32_t count = 0;
    struct span rest = {journal.data, journal.size};
    for (struct span line; text_next_item(&rest, &line); count++) {
        int64_t task;
        if (!text_to_integer(line, &task) || task < 0 || task >= shape->count || ran[task])
            bench_fail("%s: a command ran twice", shape->name);
        for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
            if (!ran[shape->parents[edge]])
                bench_fail("%s: a command ran before its parent", shape->name);
        ran[task] = true;
    }
    if (count != shape->count)
        bench_fail("%s: %u of %u commands ran", shape->name, count, shape->count);
    free(ran);
    free(path);
    buffer_fini(&journal);
}

/* Each command appends its number to one file. */
static double replay_commands(const struct replay *replay, const struct shape *shape)
{
    json_t *tasks = json_object();
    for (uint32_t task = 0; task < shape->count; task++)
        json_object_set_new(tasks, task_name("t", task).text,
                            json_pack("{so so}", "run", json_sprintf("echo %u >> journal", task),
                                      "after", parent_names(shape, task)));
    const char *folder = bench_directory();
    double seconds;
    json_decref(run_graph(replay, folder, json_pack("{so}", "tasks", tasks), &seconds));
    check_journal(shape, folder);
    return seconds;
}

static void check_digests(const struct shape *shape, const json_t *outputs)
{
    char(*digests)[HEX_SIZE + 1] = mem_must(calloc(shape->count, sizeof(*digests)));
    uint32_t *order = shape_order(shape);
    for (uint32_t i = 0; i < shape->count; i++) {
        uint32_t task = order[i];
        struct short_text name = task_name("t", task);
        struct buffer input = {0};
        for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
            mem_check(buffer_append(&input, digests[shape->parents[edge]], HEX_SIZE));
        mem_check(buffer_append(&input, name.text, strlen(name.text)));
        unsigned char digest[SHA256_DIGEST_LENGTH];
        SHA256((const unsigned char *)input.data, input.size, digest);
        buffer_fini(&input);
        for (size_t byte = 0; byte < sizeof(digest); byte++)
            (void)snprintf(digests[task] + 2 * byte, 3, "%02x", digest[byte]);
        const char *got = json_string_value(json_object_get(outputs, name.text));
        if (!got || strcmp(got, digests[task]) != 0)
            bench_fail("%s: the value of %s is wrong", shape->name, name.text);
    }
    free(order);
    free(digests);
}

static json_int_t kernels_run(const struct replay *replay, const char *folder)
{
    json_t *status = ask(replay, folder, "status", NULL, NULL);
    const json_t *workers = json_object_get(status, "workers");
    json_int_t total = 0;
    for (size_t i = 0; i < json_array_size(workers); i++)
        total += json_integer_value(json_object_get(json_array_get(workers, i), "tasks"));
    json_decref(status);
    return total;
}

/* Each task is two kernels, which hash its parents' hashes. Right values prove the order, and the
 * workers' counts that nothing ran twice. */
static double replay_kernels(const struct replay *replay, const struct shape *shape)
{
    json_t *tasks = json_object();
    json_t *outputs = json_array();
    for (uint32_t task = 0; task < shape->count; task++) {
        struct short_text name = task_name("t", task);
        struct short_text joined = task_name("j", task);
        json_t *inputs = parent_names(shape, task);
        json_array_append_new(inputs, json_pack("{ss}", "text", name.text));
        json_object_set_new(tasks, joined.text,
                            json_pack("{ss so}", "kernel", "concat", "in", inputs));
        json_object_set_new(tasks, name.text,
                            json_pack("{ss s[s]}", "kernel", "sha256", "in", joined.text));
        json_array_append_new(outputs, json_string(name.text));
    }
    const char *folder = bench_directory();
    json_int_t before = kernels_run(replay, folder);
    double seconds;
    json_t *reply = run_graph(replay, folder,
                              json_pack("{so so}", "tasks", tasks, "outputs", outputs), &seconds);
    check_digests(shape, json_object_get(reply, "outputs"));
    json_decref(reply);
    json_int_t count = kernels_run(replay, folder) - before;
    if (count != 2 * (json_int_t)shape->count)
        bench_fail("%s: the workers ran %lld kernels, not %u", shape->name, count,
                   2 * shape->count);
    return seconds;
}

static void replay_trace(const struct shape *shape, void *context)
{
    const struct replay *replay = context;
    for (int kernels = 0; kernels < 2; kernels++) {
        char *name = mem_printf("%s/%s", kernels ? "kernels" : "commands", shape->name);
        if (bench_wants(replay->bench, name)) {
            double seconds = (kernels ? replay_kernels : replay_commands)(replay, shape);
            bench_report(replay->bench, &(struct bench_case){.name = name, .unit = "ms"},
                         seconds * 1000, NAN, NULL);
        }
        free(name);
    }
}

static void traces_suite(struct bench *bench)
{
    const char *folder = bench_options(bench)->traces;
    if (!folder) {
        bench_note("the suite `traces` needs --traces DIR");
        return;
    }
    struct replay replay = {.bench = bench, .program = bench_built("taskloom")};
    bench_daemon_start(&replay.daemon, NULL);
    shape_each_trace(folder, replay_trace, &replay);
    bench_stop(replay.daemon.pid);
    free(replay.program);
}

BENCH_SUITE("traces", traces_suite)
