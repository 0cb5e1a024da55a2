/* How many nodes the waiting commands could use of each Slurm queue, and why they have none. */
#include "base/clock.h"
#include "base/mem.h"
#include "base/units.h"
#include "cluster/slurm/slurm.h"
#include "commands/internal.h"

enum {
    /* Until a queue has brought its first node. */
    GUESSED_CPUS = 32
};

/* A command must fit a new allocation with this much to spare, as its start takes time. */
#define START_ALLOWANCE (5 * SECOND)

/* False if the nodes that the queue has brought could never run it. */
static bool fits_shape(const struct command *command, const struct slurm_queue *queue,
                       struct error *error)
{
    const struct commands *commands = command->group->commands;
    const struct slurm_shape *shape = &queue->shape;
    const char *name = queue->settings->name;
    if (queue->spent)
        return error_set(error, ERROR_STATE, "queue %s has no nodes: %s", name, queue->problem);
    if (slurm_queue_expects_nodes(queue))
        return true;
    if (shape->time && command->settings.length &&
        command->settings.length + START_ALLOWANCE > shape->time)
        return error_set(error, ERROR_INVALID,
                         "its cost or timeout is %s, but allocations of queue %s last only %s",
                         units_duration(command->settings.length).text, name,
                         units_duration(shape->time).text);
    struct policy_amounts most = {.of = {shape->cpus, shape->memory, shape->cpus}};
    most.of[commands->gpu] = shape->gpus;
    const unsigned dimension = policy_excess(command->demand, &most);
    if (!shape->cpus || dimension == POLICY_DIMENSIONS)
        return true;
    return error_set(error, ERROR_INVALID, "needs %s %s, but the nodes of queue %s offer only %s",
                     command_amount_text(dimension, command->demand->of[dimension]).text,
                     command_dimension_name(commands, dimension), name,
                     command_amount_text(dimension, most.of[dimension]).text);
}

/* The queue that would take it. For "any", that is the first with room for more. */
static struct slurm_queue *queue_for(const struct command *command, struct error *error)
{
    const struct slurm *slurm = command->group->commands->slurm;
    const uid_t uid = command->group->options.uid;
    const uint64_t site = command->settings.site;
    struct slurm_queue *found = NULL;
    error_format(error, ERROR_NOT_FOUND, "its queue has been removed");
    for (struct slurm_queue *queue = NULL; (queue = slurm_next_queue(slurm, uid, queue));) {
        if ((site != POLICY_ANYWHERE && site != queue->id) || !fits_shape(command, queue, error))
            continue;
        if (queue->wanted < slurm_queue_room(queue) && !queue->problem)
            return queue;
        found = found ? found : queue;
    }
    return found;
}

static double share_of_node(const struct command *command, const struct slurm_shape *shape)
{
    const uint64_t *demand = command->demand->of;
    const double cpus =
        (double)MAX(demand[POLICY_CPUS], 1) / (double)(shape->cpus ? shape->cpus : GUESSED_CPUS);
    const double memory = shape->memory ? (double)demand[POLICY_MEMORY] / (double)shape->memory : 0;
    const double gpus =
        shape->gpus ? (double)demand[command->group->commands->gpu] / (double)shape->gpus : 0;
    const double share = MAX(MAX(cpus, memory), gpus);
    /* Only whole commands fit a node. The result is a little low, so that rounding adds no node. */
    return 0.999999 / (share >= 1 ? 1 : (double)(uint64_t)(1.000001 / share));
}

/* The engine makes a sweep's instances a few at a time. This is how many are still to come after
 * this one, where that is known and no `limit` holds them back. */
static double instances_behind(const struct effect *effect)
{
    const struct attributes rows = graph_attributes(effect->graph, effect->task);
    const char *index = strrchr(effect->path, '[');
    if (!effect->variable_count || !index || attributes_find(rows, KEY_EACH_FROM) ||
        attributes_find(rows, KEY_LIMIT))
        return 0;
    double total = 1;
    for (uint32_t i = 0; i < rows.count; i++)
        total *= attribute_is_each(&rows.items[i]) ? (double)rows.items[i].number : 1;
    return MAX(total - 1 - strtod(index + 1, NULL), 0);
}

static bool same_task(const struct command *a, const struct command *b)
{
    return b && a->group == b->group && a->effect->graph == b->effect->graph &&
           a->effect->task == b->effect->task;
}

/* Each job is told each piece of news once. */
static void tell(struct command_group *group, const struct slurm_queue *queue)
{
    struct buffer text = {0};
    buffer_printf(&text, "queue %s: ", queue->settings->name);
    if (slurm_queue_explain(queue, &text) && !text.failed) {
        struct map_entry *told = mem_must(map_insert(&group->told, text.data, text.size));
        if (!told->number++)
            group->options.hooks->notice(group->options.data, text.data);
    }
    buffer_fini(&text);
}

static bool fits_here(const struct command *command)
{
    return command->settings.site == POLICY_ANYWHERE &&
           policy_excess(command->demand, policy_node_capacity(command->group->commands->local)) ==
               POLICY_DIMENSIONS;
}

bool demand_measure(void *context)
{
    struct commands *commands = context;
    bool waiting = false;
    list_each (&commands->quarantined, command, struct command, link) {
        if (command->cancelled || !command_may_be_stray(command))
            command_defer(command);
    }
    list_each (&commands->away, command, struct command, link) {
        if (command->group->paused)
            continue;
        waiting |= slurm_next_queue(commands->slurm, command->group->options.uid, NULL) != NULL;
        struct error error;
        struct slurm_queue *queue = queue_for(command, &error);
        if (!queue && !fits_here(command)) {
            commands->queued--;
            command->refusal = mem_text(error.message);
            command_try_again(command);
        }
        if (!queue)
            continue;
        double count = 1;
        if (!same_task(command, command_next)) {
            count += instances_behind(command->effect);
            tell(command->group, queue);
        }
        queue->wanted += count * share_of_node(command, &queue->shape);
    }
    return waiting;
}

bool demand_explain(const struct command *command, struct buffer *out)
{
    if (command->settings.site == POLICY_LOCAL || command->group->paused)
        return false;
    struct error error;
    const struct slurm_queue *queue = queue_for(command, &error);
    if (queue) {
        buffer_printf(out, "waits for a node of queue %s: ", queue->settings->name);
        slurm_queue_explain(queue, out);
    }
    if (fits_here(command)) {
        buffer_append_text(out, queue ? "; on this machine it " : "");
        return false;
    }
    if (!queue)
        buffer_append_text(out, error.message);
    return true;
}
