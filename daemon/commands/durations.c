/* Keeps each job's forecast of its commands' durations, by which they are ordered. */
#include "commands/command.h"

#include "base/mem.h"
#include "graph/files.h"
#include "graph/program.h"
#include "policy/forecast.h"
#include "store/store.h"

struct group_durations {
    struct forecast forecast;
    struct map paths; /* by the address of a graph, which lasts as long as the run */
    bool kept;        /* a lone command has no use for its duration */
    bool learned;
};

static struct store_key key_of(const struct command_group *group)
{
    const struct graph *top = program_graph(&group->options.program, 0);
    const char *name = attributes_text(top, graph_attributes(top, GRAPH_WHOLE), KEY_NAME);
    if (!name)
        name = "";
    return (struct store_key){STORE_DURATIONS, group->options.uid, name, strlen(name)};
}

static bool has_an_order_to_choose(const struct program *program)
{
    unsigned found = 0;
    vec_each (&program->graphs, graph) {
        for (uint32_t task = 0; task < graph_task_count(*graph); task++) {
            if (graph_task_kind(*graph, task) == TASK_RUN && ++found == 2)
                return true;
        }
    }
    return false;
}

static void loaded(void *data, const struct store_item *item, const struct error *error)
{
    (void)error;
    struct command_group *group = data;
    if (group->commands->stopped)
        return;
    if (item)
        forecast_unpack(&group->durations->forecast, (struct span){item->value, item->size});
    group->loading = false;
    commands_unblock(group->commands);
    if (group->closing)
        command_group_step_close(group);
}

void durations_open(struct command_group *group)
{
    group->durations = mem_new(struct group_durations);
    group->loading = group->durations->kept = has_an_order_to_choose(&group->options.program);
    if (group->loading)
        store_get(group->commands->store, key_of(group), loaded, group);
}

/* The job's first program has its paths from a copy, in which readers come `after` writers. */
static void follow_files(struct group_durations *durations, const struct program *program,
                         const struct file_order *order)
{
    struct program copy = {0};
    if (!order || !file_order_copy_with_edges(order, program, &copy))
        return;
    for (uint32_t i = 0; i < program->graphs.count; i++)
        mem_check(map_put(&durations->paths, MAP_ID((uintptr_t)program_graph(program, i)),
                          forecast_paths(&durations->forecast, program_graph(&copy, i))));
    program_fini(&copy);
}

static uint64_t path_in(struct group_durations *durations, const struct graph *graph, uint32_t task)
{
    struct map_entry *entry = mem_must(map_insert(&durations->paths, MAP_ID((uintptr_t)graph)));
    if (!entry->value)
        entry->value = forecast_paths(&durations->forecast, graph);
    return entry->value ? ((const uint64_t *)entry->value)[task] : 0;
}

uint64_t durations_remaining_path(const struct command *command)
{
    const struct effect *effect = command->effect;
    struct group_durations *durations = command->group->durations;
    const struct graph *top = program_graph(&command->group->options.program, 0);
    if (durations->paths.count == 0)
        follow_files(durations, &command->group->options.program, run_file_order(effect->run));
    uint64_t path = path_in(durations, effect->graph, effect->task);
    if (effect->graph_index != 0 && effect->top < graph_task_count(top))
        path += path_in(durations, top, effect->top);
    return path;
}

void durations_learn(const struct command *command, uint64_t duration)
{
    struct group_durations *durations = command->group->durations;
    if (!durations->kept)
        return;
    forecast_learn(&durations->forecast, command->effect->graph, command->effect->task, duration);
    durations->learned = true;
}

void durations_close(struct command_group *group)
{
    struct group_durations *durations = group->durations;
    struct buffer packed = {0};
    if (durations->learned && !group->commands->stopped &&
        forecast_pack(&durations->forecast, &packed))
        store_put(group->commands->store, STORE_LAZY, key_of(group),
                  (struct store_bytes){.data = packed.data, .size = packed.size}, NULL, NULL);
    buffer_fini(&packed);
    map_free_all(&durations->paths);
    forecast_fini(&durations->forecast);
    free(durations);
}
