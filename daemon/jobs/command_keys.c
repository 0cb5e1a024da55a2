/* Reads a command's keys for admission and retries, and refuses what could never be admitted. */
#include "base/clock.h"
#include "base/mem.h"
#include "base/units.h"
#include "graph/program.h"
#include "jobs/command_internal.h"

#include <inttypes.h>
#include <stdio.h>

#define DEFAULT_RETRY_DELAY (100 * MILLISECOND)

const char *command_dimension_name(const struct config *config, unsigned dimension)
{
    static const char *const fixed[] = {"cpus", "memory", "cores to pin to"};
    return dimension < POLICY_FIRST_RESOURCE
               ? fixed[dimension]
               : config->resources.items[dimension - POLICY_FIRST_RESOURCE].name;
}

struct short_text command_amount_text(unsigned dimension, uint64_t amount)
{
    if (dimension == POLICY_MEMORY)
        return units_size(amount);
    struct short_text text;
    (void)snprintf(text.text, sizeof text.text, "%" PRIu64, amount);
    return text;
}

static bool refuse_resource(const struct config_resources *resources, const char *name,
                            struct error *error)
{
    if (!resources->count)
        return error_set(error, ERROR_INVALID,
                         "there is no resource \"%s\": this daemon has none (taskloomd takes "
                         "--resource NAME=N)",
                         name);
    struct nearest nearest = {.wrong = name};
    struct buffer all = {0};
    for (const struct config_resource *resource = resources->items;
         resource < resources->items + resources->count; resource++) {
        nearest_offer(&nearest, resource->name);
        buffer_printf(&all, "%s%s=%" PRIu64, all.size ? ", " : "", resource->name, resource->count);
    }
    error_format(error, ERROR_INVALID, "there is no resource \"%s\": this daemon has %s%s", name,
                 buffer_text(&all), nearest_hint(&nearest));
    buffer_fini(&all);
    return false;
}

static bool add_resource(const struct config_resources *resources, const char *name, uint64_t count,
                         struct policy_amounts *demand, struct error *error)
{
    for (size_t i = 0; i < resources->count; i++) {
        if (strcmp(resources->items[i].name, name) == 0) {
            demand->of[POLICY_FIRST_RESOURCE + i] = count;
            return true;
        }
    }
    return count == 0 || refuse_resource(resources, name, error);
}

/* On failure, `*key` is the one to blame. */
static bool read_demand(const struct commands *commands, const struct graph *graph,
                        struct attributes rows, struct policy_amounts *demand, const char **key,
                        struct error *error)
{
    *demand = (struct policy_amounts){0};
    demand->of[POLICY_CPUS] = attributes_number(rows, KEY_CPUS, 1);
    demand->of[POLICY_MEMORY] = attributes_number(rows, KEY_MEMORY, 0);
    if (attributes_number(rows, KEY_PIN, 0))
        demand->of[POLICY_CORES] = MAX(demand->of[POLICY_CPUS], 1);
    *key = "resources";
    for (const struct graph_attribute *row = rows.items; row < rows.items + rows.count; row++) {
        if (row->key == KEY_RESOURCE &&
            !add_resource(&commands->config->resources, graph_text(graph, row->text), row->number,
                          demand, error))
            return false;
    }

    *key = "where";
    const char *where = attributes_text(graph, rows, KEY_WHERE);
    if (where && strcmp(where, "local") != 0 && strcmp(where, "any") != 0)
        return error_set(error, ERROR_INVALID, "there is no queue \"%s\"", where);

    const struct policy_amounts *capacity = policy_node_capacity(commands->local);
    const unsigned dimension = policy_excess(demand, capacity);
    if (dimension == POLICY_DIMENSIONS)
        return true;
    static const char *const keys[] = {"cpus", "memory", "pin", "resources"};
    *key = keys[MIN(dimension, POLICY_FIRST_RESOURCE)];
    return error_set(error, ERROR_INVALID, "needs %s %s%s, but this daemon has only %s",
                     command_amount_text(dimension, demand->of[dimension]).text,
                     dimension == POLICY_MEMORY ? "of " : "",
                     command_dimension_name(commands->config, dimension),
                     command_amount_text(dimension, capacity->of[dimension]).text);
}

bool commands_check(const struct commands *commands, const struct program *program,
                    struct error *error)
{
    for (uint32_t index = 0; index < program->graphs.count; index++) {
        const struct graph *graph = program_graph(program, index);
        if (!(graph->kinds & KIND_BIT(TASK_RUN)))
            continue;
        for (uint32_t task = 0; task < graph_task_count(graph); task++) {
            struct policy_amounts demand;
            const char *key;
            if (graph_task_kind(graph, task) == TASK_RUN &&
                !read_demand(commands, graph, graph_attributes(graph, task), &demand, &key, error))
                return program_place_error(program, index, task, key, error);
        }
    }
    return true;
}

bool command_read_keys(struct command *command, struct error *error)
{
    struct command_group *group = command->group;
    const struct graph *graph = command->effect->graph;
    const struct attributes rows = graph_attributes(graph, command->effect->task);
    const struct attributes whole =
        graph_attributes(program_graph(group->options.program, 0), GRAPH_WHOLE);
    command->settings = (struct command_settings){
        .retries = (uint32_t)attributes_number(rows, KEY_RETRIES, 0),
        .retry_delay = attributes_number(rows, KEY_RETRY_DELAY, DEFAULT_RETRY_DELAY),
        .timeout = attributes_number(rows, KEY_TIMEOUT, 0),
        .priority = (int64_t)attributes_number(whole, KEY_PRIORITY, 0) +
                    (int64_t)attributes_number(rows, KEY_PRIORITY, 0),
        .writes = attributes_find(rows, KEY_WRITES) != NULL,
    };

    /* It was checked at submission, but perhaps by a daemon that had more. */
    struct policy_amounts demand;
    const char *key;
    if (!read_demand(group->commands, graph, rows, &demand, &key, error))
        return false;
    struct map_entry *shared = mem_must(map_insert(&group->demands, &demand, sizeof demand));
    if (!shared->value)
        shared->value = mem_copy(&demand, sizeof demand);
    command->demand = shared->value;
    return true;
}
