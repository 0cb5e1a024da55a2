/* The tick that matches allocations to the waiting work, and the nodes that agents bring. */
#include "base/mem.h"
#include "cluster/slurm/internal.h"

#include <sys/random.h>

enum {
    /* Also the rate limit: each queue calls `sbatch` at most once a tick. */
    TICK_MILLISECONDS = 250
};

/* How long an allocation may run with none of its agents connected, or one away. */
#define CONTACT_PATIENCE (300 * SECOND)
/* How long a daemon that is stopping waits for Slurm to take its allocations back. */
#define RELEASE_PATIENCE (60 * SECOND)

uint64_t slurm_random_key(void)
{
    uint64_t key = 0;
    mem_check(getrandom(&key, sizeof key, 0) == sizeof key);
    return (key & (SLURM_TOOL_JOB - 1)) | (SLURM_TOOL_JOB >> 1);
}

static bool is_in_contact(const struct slurm_allocation *allocation)
{
    list_each (&allocation->nodes, node, struct slurm_node, link) {
        if (!node->reachable)
            return false;
    }
    return !list_empty(&allocation->nodes);
}

static void review(struct slurm_allocation *allocation, uint64_t now)
{
    struct slurm_queue *queue = allocation->queue;
    const bool waiting = list_empty(&allocation->nodes);
    if (allocation->in_use || allocation->running || (waiting && queue->wanted > 0))
        allocation->last_used = now;
    allocation->ever_used |= allocation->in_use;
    allocation->in_use = false;
    if (allocation->state != SLURM_RUNNING || is_in_contact(allocation))
        allocation->last_contact = now;

    const uint64_t idle = queue_idle(queue);
    /* Work waits that it can't take, as when too little time is left: a new one could. One that
     * has never run anything is no different from the next, so replacing it would go on for ever.
     */
    const bool in_the_way = (allocation->ever_used || allocation->restored) &&
                            allocation->deadline && queue->wanted > 0 && !slurm_queue_room(queue) &&
                            is_in_contact(allocation) && now - allocation->last_used > SECOND;
    if (now - allocation->last_contact > CONTACT_PATIENCE && !allocation->given_back) {
        queue_back_off(queue, mem_printf("an agent of Slurm job %s did not reach this daemon; its "
                                         "nodes must be able to connect to --agent-listen",
                                         allocation->job));
        allocation_give_back(allocation);
    } else if (queue->removed || queue->slurm->releasing || allocation->rebooted ||
               (!queue->settings->held && (now - allocation->last_used > idle || in_the_way))) {
        allocation_give_back(allocation);
    }
}

static void ask_for_more(struct slurm_queue *queue, uint64_t now)
{
    if (queue->removed || queue->slurm->releasing || now < queue->next_submission)
        return;
    const uint32_t each = queue_nodes_each(queue);
    uint64_t coming = 0;
    list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
        if (allocation->state == SLURM_SUBMITTING)
            return;
        if (list_empty(&allocation->nodes) && !allocation->given_back)
            coming += each;
    }
    if ((double)coming < queue->wanted && coming + each <= slurm_queue_room(queue)) {
        queue->next_submission = now + TICK_MILLISECONDS * MILLISECOND;
        allocation_submit(queue);
    }
}

static void tick(uv_timer_t *timer)
{
    struct slurm *slurm = container_of(timer, struct slurm, timer);
    const uint64_t now = clock_now();
    list_each (&slurm->queues, queue, struct slurm_queue, link)
        queue->wanted = 0;
    const bool waiting = slurm->options.hooks->measure(slurm->options.context);
    list_each (&slurm->queues, queue, struct slurm_queue, link) {
        list_each (&queue->allocations, allocation, struct slurm_allocation, link)
            review(allocation, now);
        ask_for_more(queue, now);
        poll_if_due(queue);
        queue_reap(queue);
    }
    if (!waiting && !slurm->allocations.count)
        uv_timer_stop(timer);
    if (slurm->released && ((!slurm->allocations.count && list_empty(&slurm->tools)) ||
                            now > slurm->release_deadline)) {
        void (*released)(void *data) = slurm->released;
        slurm->released = NULL;
        released(slurm->released_data);
    }
}

void slurm_wake(struct slurm *slurm)
{
    if (slurm->recovered && !slurm->stopped && !uv_is_active((uv_handle_t *)&slurm->timer))
        uv_timer_start(&slurm->timer, tick, 0, TICK_MILLISECONDS);
}

static void *agent_joined(void *context, struct agent_link *agent, const struct agent_offer *offer)
{
    struct slurm *slurm = context;
    struct slurm_allocation *allocation = map_get(&slurm->allocations, MAP_ID(offer->allocation));
    if (!allocation)
        return NULL;
    struct slurm_node *node = mem_new(struct slurm_node);
    *node = (struct slurm_node){.allocation = allocation, .agent = agent, .offer = *offer};
    list_push_back(&allocation->nodes, &node->link);
    allocation->last_used = clock_now();

    struct slurm_queue *queue = allocation->queue;
    queue->shape.cpus = MAX(queue->shape.cpus, offer->cpus);
    queue->shape.memory = MAX(queue->shape.memory, offer->memory);
    queue->shape.gpus = MAX(queue->shape.gpus, offer->gpus);
    queue->backoff = 0;
    free(queue->problem);
    queue->problem = NULL;
    slurm->options.hooks->node_joined(slurm->options.context, node);
    return node;
}

static void agent_reachable(void *data, bool reachable)
{
    struct slurm_node *node = data;
    struct slurm_queue *queue = node->allocation->queue;
    node->reachable = reachable;
    slurm_poll_soon(queue);
    queue->slurm->options.hooks->node_changed(queue->slurm->options.context, node);
}

static bool job_is_unfinished(void *context, uint64_t job)
{
    const struct slurm *slurm = context;
    return slurm->options.hooks->job_is_unfinished(slurm->options.context, job);
}

struct slurm *slurm_create(const struct slurm_options *options, struct error *error)
{
    struct slurm *slurm = mem_new(struct slurm);
    slurm->options = *options;
    if (!store_scan(options->store, STORE_QUEUES, queue_restore, slurm, error) ||
        !store_scan(options->store, STORE_ALLOCATIONS, allocation_restore, slurm, error)) {
        slurm_destroy(slurm);
        return NULL;
    }
    slurm->agents = agents_create(&(struct agents_options){
        .loop = options->loop,
        .runners = options->runners,
        .config = options->config,
        .events = {agent_joined, agent_reachable, job_is_unfinished},
        .context = slurm,
    });
    uv_timer_init(options->loop, &slurm->timer);
    return slurm;
}

void slurm_recover(struct slurm *slurm)
{
    list_each (&slurm->queues, queue, struct slurm_queue, link) {
        list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
            struct error error;
            if (!agents_open_allocation(slurm->agents, allocation->key, queue->uid, &error))
                queue_back_off(queue, mem_text(error.message));
        }
    }
    agents_recover(slurm->agents);
    list_each (&slurm->queues, queue, struct slurm_queue, link) {
        list_each (&queue->allocations, allocation, struct slurm_allocation, link)
            allocation_settle(allocation);
    }
    slurm->recovered = true;
    slurm_wake(slurm);
}

struct agents *slurm_agents(const struct slurm *slurm)
{
    return slurm->agents;
}

bool slurm_has_strays(const struct slurm *slurm, uid_t uid)
{
    if (!slurm->rebooted)
        return false;
    map_each (&slurm->allocations, entry) {
        const struct slurm_allocation *allocation = entry->value;
        if (allocation->rebooted && allocation->queue->uid == uid)
            return true;
    }
    return false;
}

bool slurm_has_allocations(const struct slurm *slurm)
{
    return slurm->allocations.count > 0;
}

void slurm_release_all(struct slurm *slurm, void (*done)(void *data), void *data)
{
    slurm->releasing = true;
    slurm->release_deadline = clock_now() + RELEASE_PATIENCE;
    slurm->released = done;
    slurm->released_data = data;
    slurm_wake(slurm);
}

void slurm_stop(struct slurm *slurm)
{
    slurm->stopped = true;
    struct error error;
    error_format(&error, ERROR_UNAVAILABLE, "the daemon is stopping");
    list_each (&slurm->queues, queue, struct slurm_queue, link)
        handlers_answer_removers(queue, &error);
    agents_destroy(slurm->agents);
    uv_close((uv_handle_t *)&slurm->timer, NULL);
}

void slurm_destroy(struct slurm *slurm)
{
    tools_abandon(slurm);
    list_each (&slurm->queues, queue, struct slurm_queue, link)
        queue_destroy(queue);
    map_fini(&slurm->allocations);
    free(slurm);
}
