/* Reads recorded workflows in WfCommons' WfFormat 1.5. */
#include "harness/shape.h"

#include "base/mem.h"
#include "base/vec.h"
#include "harness/bench.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdio.h>

static uint32_t task_of(const json_t *numbers, const json_t *id, const char *path)
{
    const char *text = json_is_string(id) ? json_string_value(id) : "";
    const json_t *number = json_object_get(numbers, text);
    if (!number)
        bench_fail("%s: no task has the id \"%s\"", path, text);
    return (uint32_t)json_integer_value(number);
}

static json_t *number_tasks(const json_t *tasks, const char *path)
{
    json_t *numbers = mem_must(json_object());
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const char *id = json_string_value(json_object_get(json_array_get(tasks, i), "id"));
        if (!id || json_object_get(numbers, id))
            bench_fail("%s: task %zu has no id of its own", path, i);
        mem_check(json_object_set_new(numbers, id, json_integer((json_int_t)i)) == 0);
    }
    return numbers;
}

static void read_edges(struct shape *shape, const json_t *tasks, const json_t *numbers,
                       const char *path)
{
    VEC(uint32_t) all = {0};
    mem_check(vec_reserve(&all, 1));
    for (uint32_t task = 0; task < shape->count; task++) {
        const json_t *parents = json_object_get(json_array_get(tasks, task), "parents");
        for (size_t i = 0; i < json_array_size(parents); i++) {
            uint32_t parent = task_of(numbers, json_array_get(parents, i), path);
            shape->ordered &= parent < task;
            mem_check(vec_push(&all, parent));
        }
        shape->starts[task + 1] = (uint32_t)all.count;
    }
    shape->parents = all.items;
}

struct shape *shape_read_trace(const char *path)
{
    json_error_t error;
    json_t *root = json_load_file(path, 0, &error);
    json_t *tasks = NULL;
    json_t *runs = NULL;
    if (!root || json_unpack_ex(root, &error, 0, "{s{s{so} s{so}}}", "workflow", "specification",
                                "tasks", &tasks, "execution", "tasks", &runs) != 0)
        bench_fail("%s is not WfFormat 1.5: %s", path, error.text);
    uint32_t count = (uint32_t)json_array_size(tasks);
    if (count == 0)
        bench_fail("%s has no tasks", path);

    struct shape *shape = mem_new(struct shape);
    *shape = (struct shape){.count = count,
                            .starts = mem_array(uint32_t, (size_t)count + 1),
                            .seconds = mem_array(double, count),
                            .ordered = true};
    const char *name = basename(path);
    (void)snprintf(shape->name, sizeof(shape->name), "%.*s", (int)strcspn(name, "."), name);
    json_t *numbers = number_tasks(tasks, path);
    read_edges(shape, tasks, numbers, path);
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        shape->seconds[task_of(numbers, json_object_get(run, "id"), path)] =
            json_number_value(json_object_get(run, "runtimeInSeconds"));
    }
    json_decref(numbers);
    json_decref(root);
    free(shape_order(shape)); /* refuses a cycle */
    return shape;
}

static int is_json(const struct dirent *entry)
{
    return fnmatch("*.json", entry->d_name, FNM_PERIOD) == 0;
}

void shape_each_trace(const char *folder, void (*visit)(const struct shape *, void *),
                      void *context)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_json, alphasort);
    if (count <= 0)
        bench_fail("%s: %s", folder, count < 0 ? strerror(errno) : "no .json files");
    for (int i = 0; i < count; i++) {
        char *path = mem_printf("%s/%s", folder, entries[i]->d_name);
        struct shape *shape = shape_read_trace(path);
        visit(shape, context);
        shape_destroy(shape);
        free(path);
        free(entries[i]);
    }
    free(entries);
}
