#include "commands/nodes.h"

#include "base/mem.h"
#include "commands/adopt.h"

void node_unref(struct remote_node *node)
{
    if (--node->references)
        return;
    policy_node_destroy(node->slots);
    free(node->name);
    free(node);
}

/* Only nodes that may have a free cpu are looked at when work arrives. */
static void node_open(void *data)
{
    struct remote_node *node = data;
    if (!list_linked(&node->open))
        list_push_front(&node->commands->open_nodes, &node->open);
    commands_wake(node->commands);
}

void node_enter(struct remote_node *node, struct attempt *attempt)
{
    attempt->node = node;
    node->references++;
    node->commands->node_cpus.used += attempt->request.demand->of[POLICY_CPUS];
    cluster_node_hold(node->host);
}

void node_leave(struct remote_node *node, const struct attempt *attempt)
{
    node->commands->node_cpus.used -= attempt->request.demand->of[POLICY_CPUS];
    if (node->host) {
        cluster_node_release(node->host);
        node_open(node);
    }
}

bool node_is_usable(const struct remote_node *node)
{
    return node->host && cluster_node_is_usable(node->host);
}

static void fill(struct remote_node *node)
{
    policy_node_set_time_left(node->slots, cluster_node_time_left(node->host));
    for (struct policy_request *next; (next = policy_next(node->commands->policy, node->slots));) {
        node_enter(node, container_of(next, struct attempt, request));
        command_admit(next);
    }
    if (policy_node_used(node->slots)->of[POLICY_CPUS] >=
        policy_node_capacity(node->slots)->of[POLICY_CPUS])
        list_remove(&node->open);
}

void nodes_dispatch(struct commands *commands)
{
    list_each (&commands->open_nodes, node, struct remote_node, open) {
        if (list_empty(&commands->queued_for_nodes))
            return;
        if (!node_is_usable(node))
            list_remove(&node->open);
        else if (policy_has_work(commands->policy, node->slots))
            fill(node);
    }
}

static void *node_joined(void *context, struct cluster_node *host)
{
    struct commands *commands = context;
    struct policy_amounts capacity = {0};
    capacity.of[POLICY_CPUS] = host->size.cpus;
    capacity.of[POLICY_MEMORY] = host->size.memory;
    capacity.of[POLICY_CORES] = MIN(host->size.cpus, RUNNER_CPU_WORDS * UINT64_C(64));
    capacity.of[commands->gpu] = MIN(host->size.gpus, POLICY_MAX_INDICES);
    struct remote_node *node = mem_new(struct remote_node);
    *node = (struct remote_node){.commands = commands,
                                 .host = host,
                                 .slots = policy_node_create(&capacity),
                                 .references = 1,
                                 .name = mem_text(host->name)};
    policy_node_assign(node->slots, host->uid, host->queue);
    commands->node_cpus.capacity += host->size.cpus;
    return node;
}

/* When an allocation ends, all of its processes are signalled. A command there may then be seen to
 * fail before the cluster knows that the node is going. */
bool node_begin_confirming(struct command *command)
{
    struct attempt *attempt = command->attempt;
    const uint32_t end = attempt->outcome->end;
    if (!attempt->node || !attempt->node->host || command->cancelled ||
        (end != RUNNER_EXITED && end != RUNNER_SIGNALLED && end != RUNNER_LOST))
        return false;
    attempt->deciding_check = cluster_node_check(attempt->node->host);
    command_enter(command, COMMAND_CONFIRMING);
    return true;
}

static void node_checked(void *data, uint64_t check, bool healthy)
{
    const struct remote_node *node = data;
    list_each (&node->confirming, command, struct command, link) {
        if (command->attempt->deciding_check > check)
            (void)cluster_node_check(node->host);
        else if (healthy || command->cancelled)
            command_settle_outputs(command, command_fail_attempt);
    }
}

static void node_gone(void *data)
{
    struct remote_node *node = data;
    node->host = NULL;
    node->commands->node_cpus.capacity -= policy_node_capacity(node->slots)->of[POLICY_CPUS];
    list_remove(&node->open);
    list_each (&node->confirming, command, struct command, link) {
        if (!node->commands->stopped)
            command_settle_outputs(command, command_evict);
    }
    node_unref(node);
}

void node_hold_for_group(struct remote_node *node, struct command_group *group)
{
    if (!node->host || map_get(&group->held_nodes, MAP_ID((uintptr_t)node)))
        return;
    mem_check(map_put(&group->held_nodes, MAP_ID((uintptr_t)node), node));
    node->references++;
    cluster_node_hold(node->host);
}

void nodes_release_group(struct command_group *group)
{
    map_each (&group->held_nodes, entry) {
        struct remote_node *node = entry->value;
        if (node->host)
            cluster_node_release(node->host);
        node_unref(node);
    }
    map_fini(&group->held_nodes);
}

static bool job_is_unfinished(void *context, uint64_t job)
{
    const struct commands *commands = context;
    return map_find(&commands->groups, MAP_ID(job)) || adopt_expects(commands, job);
}

const struct cluster_hooks nodes_hooks = {
    .measure = demand_measure,
    .node_joined = node_joined,
    .node_changed = node_open,
    .node_checked = node_checked,
    .node_gone = node_gone,
    .job_is_unfinished = job_is_unfinished,
};
