/* Commands on the nodes of Slurm queues: placing them, and what becomes of them when a node goes.
 */
#include "base/clock.h"
#include "base/mem.h"
#include "cluster/slurm/slurm.h"
#include "commands/internal.h"

static void place_release(struct place *place)
{
    if (--place->references)
        return;
    policy_node_destroy(place->node);
    free(place);
}

/* Only places with a free cpu are looked at when work arrives. */
static void place_open(struct place *place)
{
    if (!list_linked(&place->open))
        list_push_front(&place->commands->open_places, &place->open);
    commands_wake(place->commands);
}

void place_enter(struct attempt *attempt, struct place *place)
{
    attempt->place = place;
    place->references++;
    place->host->allocation->running++;
    place->commands->node_cpus.used += attempt->request.demand->of[POLICY_CPUS];
}

void place_leave(struct attempt *attempt)
{
    struct place *place = attempt->place;
    place->commands->node_cpus.used -= attempt->request.demand->of[POLICY_CPUS];
    if (place->host) {
        place->host->allocation->running--;
        place->host->allocation->in_use = true;
        place_open(place);
    }
}

void place_forget(struct attempt *attempt)
{
    if (attempt->place)
        place_release(attempt->place);
}

struct agent_link *place_agent(const struct place *place)
{
    return place->host && slurm_node_is_usable(place->host) ? place->host->agent : NULL;
}

struct place *place_of(const struct runner_attempt *handle)
{
    const struct slurm_node *host = agents_data_of(handle);
    return host ? host->data : NULL;
}

static void fill(struct place *place)
{
    const uint64_t now = clock_now();
    const uint64_t deadline = place->host->allocation->deadline;
    policy_node_set_time_left(place->node, deadline - MIN(deadline, now));
    for (struct policy_request *next; (next = policy_next(place->commands->policy, place->node));) {
        struct attempt *attempt = container_of(next, struct attempt, request);
        place_enter(attempt, place);
        command_admit(attempt);
    }
    if (policy_node_used(place->node)->of[POLICY_CPUS] >=
        policy_node_capacity(place->node)->of[POLICY_CPUS])
        list_remove(&place->open);
}

void places_dispatch(struct commands *commands)
{
    list_each (&commands->open_places, place, struct place, open) {
        if (list_empty(&commands->away))
            return;
        if (!place_agent(place))
            list_remove(&place->open);
        else if (policy_has_work(commands->policy, place->node))
            fill(place);
    }
}

static void node_joined(void *context, struct slurm_node *host)
{
    struct commands *commands = context;
    struct policy_amounts capacity = {0};
    capacity.of[POLICY_CPUS] = host->offer.cpus;
    capacity.of[POLICY_MEMORY] = host->offer.memory;
    capacity.of[POLICY_CORES] = MIN(host->offer.cpus, RUNNER_CPU_WORDS * 64);
    capacity.of[commands->gpu] = MIN(host->offer.gpus, POLICY_MAX_INDICES);
    struct place *place = host->data = mem_new(struct place);
    place->commands = commands;
    place->host = host;
    place->references = 1;
    commands->node_cpus.capacity += host->offer.cpus;
    place->node = policy_node_create(&capacity);
    policy_node_assign(place->node, host->allocation->queue->uid, host->allocation->queue->id);
    text_copy(place->name, sizeof place->name, host->offer.node);
}

static void node_changed(void *context, struct slurm_node *host)
{
    (void)context;
    place_open(host->data);
}

/* Slurm signals every process of an allocation that it ends, so a command there may be seen to
 * fail before anything is known of the allocation. */
bool place_doubts(struct command *command)
{
    const struct attempt *attempt = command->attempt;
    const uint32_t end = attempt->outcome->end;
    if (!attempt->place || !attempt->place->host || command->cancelled ||
        (end != RUNNER_EXITED && end != RUNNER_SIGNALLED && end != RUNNER_LOST))
        return false;
    struct slurm_queue *queue = attempt->place->host->allocation->queue;
    command->attempt->deciding_poll = queue->polls_begun + 1;
    list_push_back(&attempt->commands->doubted, &command->attempt->doubt);
    slurm_poll_soon(queue);
    return true;
}

static void polled(void *context, struct slurm_queue *queue, bool answered)
{
    struct commands *commands = context;
    list_each (&commands->doubted, attempt, struct attempt, doubt) {
        const struct slurm_node *host = attempt->place->host;
        const struct slurm_allocation *allocation = host->allocation;
        if (allocation->queue != queue)
            continue;
        const bool healthy = !allocation->given_back &&
                             (answered ? allocation->state < SLURM_ENDING : host->reachable);
        if (attempt->deciding_poll > queue->polls_begun)
            slurm_poll_soon(queue);
        else if (healthy || attempt->command->cancelled)
            command_fail(attempt->command, attempt->outcome->message);
    }
}

static void node_gone(void *context, struct slurm_node *host)
{
    struct commands *commands = context;
    struct place *place = host->data;
    place->host = NULL;
    commands->node_cpus.capacity -= host->offer.cpus;
    list_remove(&place->open);
    list_each (&commands->doubted, attempt, struct attempt, doubt) {
        if (attempt->place == place && !commands->stopped)
            command_evict(attempt->command);
    }
    place_release(place);
}

void place_hold_for_job(const struct command *command)
{
    const struct place *place = command->attempt->place;
    if (!place || !place->host)
        return;
    struct map_entry *entry =
        mem_must(map_insert(&command->group->kept_places, MAP_ID((uintptr_t)place)));
    if (entry->value)
        return;
    entry->value = command->attempt->place;
    command->attempt->place->references++;
    place->host->allocation->running++;
}

void places_let_go(struct command_group *group)
{
    map_each (&group->kept_places, entry) {
        struct place *place = entry->value;
        if (place->host)
            place->host->allocation->running--;
        place_release(place);
    }
    map_fini(&group->kept_places);
}

static bool job_is_unfinished(void *context, uint64_t job)
{
    const struct commands *commands = context;
    return map_find(&commands->groups, MAP_ID(job)) || adopt_expects(commands, job);
}

const struct slurm_hooks *places_hooks(void)
{
    static const struct slurm_hooks hooks = {
        .measure = demand_measure,
        .node_joined = node_joined,
        .node_changed = node_changed,
        .node_gone = node_gone,
        .polled = polled,
        .job_is_unfinished = job_is_unfinished,
    };
    return &hooks;
}
