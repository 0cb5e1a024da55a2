/* A queue: its settings, how it is stored, and what can be said about it. */
#include "base/log.h"
#include "cluster/slurm/internal.h"

#define DEFAULT_IDLE (60 * SECOND)
#define FIRST_BACKOFF (2 * SECOND)
#define LONGEST_BACKOFF (300 * SECOND)

struct cluster_queue *queue_create(struct cluster *cluster, uint64_t id, uid_t uid,
                                   Wire__QueueAdd *settings)
{
    struct cluster_queue *queue = mem_new(struct cluster_queue);
    queue->cluster = cluster;
    queue->id = id;
    queue->uid = uid;
    queue->settings = settings;
    queue->directory =
        mem_copy(settings->context->directory.data, settings->context->directory.len);
    queue->environment = agent_strings(settings->context->environment);
    queue->idle = settings->idle ? settings->idle : DEFAULT_IDLE;
    queue->nodes_each = MAX(words_node_count(settings->arguments, settings->n_arguments), 1);
    list_push_back(&cluster->queues, &queue->link);
    return queue;
}

void queue_destroy(struct cluster_queue *queue)
{
    list_each (&queue->allocations, allocation, struct slurm_allocation, link)
        allocation_free(allocation);
    list_remove(&queue->link);
    wire__queue_add__free_unpacked(queue->settings, NULL);
    free(queue->problem);
    free(queue->silence);
    free(queue->directory);
    free(queue);
}

static struct store_key key_of(const struct cluster_queue *queue)
{
    return (struct store_key){STORE_QUEUES, queue->uid, &queue->id, sizeof queue->id};
}

/* A byte that says whether it has been removed, then its settings. */
void queue_store(const struct cluster_queue *queue, enum store_mode mode, store_done_fn *done,
                 void *data)
{
    const size_t size = 1 + wire__queue_add__get_packed_size(queue->settings);
    uint8_t *bytes = mem_array(uint8_t, size);
    bytes[0] = queue->removed;
    wire__queue_add__pack(queue->settings, bytes + 1);
    store_put(queue->cluster->options.store, mode, key_of(queue),
              (struct store_bytes){.data = bytes, .size = size}, done, data);
    free(bytes);
}

void queue_restore(void *cluster, const struct store_item *item)
{
    const uint8_t *bytes = item->value;
    uint64_t id;
    Wire__QueueAdd *settings = item->size && item->key.name_size == sizeof id
                                   ? wire__queue_add__unpack(NULL, item->size - 1, bytes + 1)
                                   : NULL;
    if (!settings || !settings->context) {
        log_error("a stored queue of user %u cannot be read", item->key.owner);
        wire__queue_add__free_unpacked(settings, NULL);
        return;
    }
    memcpy(&id, item->key.name, sizeof id);
    struct cluster_queue *queue = queue_create(cluster, id, item->key.owner, settings);
    queue->removed = bytes[0];
}

void queue_reap(struct cluster_queue *queue)
{
    if (!queue->removed || queue->pending || !list_empty(&queue->allocations))
        return;
    store_delete(queue->cluster->options.store, STORE_INSISTENT, key_of(queue), NULL, NULL);
    handlers_answer_removers(queue, NULL);
    queue_destroy(queue);
}

struct cluster_queue *cluster_next_queue(const struct cluster *cluster, uid_t uid,
                                         const struct cluster_queue *previous)
{
    struct cluster_queue *queue =
        previous ? list_next(&cluster->queues, previous, struct cluster_queue, link)
                 : list_first(&cluster->queues, struct cluster_queue, link);
    while (queue && (queue->uid != uid || queue->removed))
        queue = list_next(&cluster->queues, queue, struct cluster_queue, link);
    return queue;
}

struct cluster_queue *cluster_find_queue(const struct cluster *cluster, uid_t uid, const char *name)
{
    struct cluster_queue *queue = cluster_next_queue(cluster, uid, NULL);
    while (queue && strcmp(queue->settings->name, name) != 0)
        queue = cluster_next_queue(cluster, uid, queue);
    return queue;
}

bool cluster_no_such_queue(const struct cluster *cluster, uid_t uid, const char *name,
                           struct error *error)
{
    struct nearest nearest = {.wrong = name};
    for (const struct cluster_queue *queue = NULL;
         (queue = cluster_next_queue(cluster, uid, queue));)
        nearest_offer(&nearest, queue->settings->name);
    return error_set(error, ERROR_INVALID, "there is no queue \"%s\"%s", name,
                     nearest.best ? nearest_hint(&nearest) : "; `taskloom queue add` makes one");
}

uint32_t queue_room(const struct cluster_queue *queue)
{
    const uint32_t each = queue->nodes_each;
    uint32_t room = MAX(queue->settings->max_nodes, each) / each * each;
    list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
        if (!list_empty(&allocation->nodes) || allocation->given_back)
            room -= MIN(room, each);
    }
    return queue->spent ? 0 : room;
}

/* Whether some allocation has yet to bring its nodes. */
static bool expects_nodes(const struct cluster_queue *queue)
{
    list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
        if (list_empty(&allocation->nodes) && !allocation->given_back)
            return true;
    }
    return false;
}

void queue_back_off(struct cluster_queue *queue, char *problem)
{
    log_warning("queue %s: %s", queue->settings->name, problem);
    free(queue->problem);
    queue->problem = problem;
    queue->backoff = MIN(MAX(queue->backoff * 2, FIRST_BACKOFF), LONGEST_BACKOFF);
    queue->next_submission = clock_now() + queue->backoff;
}

bool cluster_queue_explain(const struct cluster_queue *queue, struct buffer *out)
{
    list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
        if (allocation->state != SLURM_PENDING || !*allocation->reason || allocation->given_back)
            continue;
        buffer_printf(out, "Slurm job %s is pending: ", allocation->job);
        words_reason(allocation->reason, out);
        return true;
    }
    if (queue->problem)
        buffer_append_text(out, queue->problem);
    else if (expects_nodes(queue))
        buffer_append_text(out, "an allocation has been asked for");
    else if (queue_room(queue))
        buffer_append_text(out, "an allocation is about to be asked for");
    else
        buffer_append_text(out, "it has all the nodes that it may have, and none has the room or "
                                "the time left");
    return queue->problem != NULL;
}

struct cluster_queue_info cluster_queue_info(const struct cluster_queue *queue)
{
    return (struct cluster_queue_info){
        .id = queue->id,
        .name = queue->settings->name,
        .time_limit = queue->settings->time,
        .time_granted = queue->time_granted,
        .largest = queue->largest,
        .expects_nodes = expects_nodes(queue),
        .can_grow = queue->wanted < queue_room(queue) && !queue->problem,
        .closed = !queue->spent    ? NULL
                  : queue->problem ? queue->problem
                                   : "its allocation has ended",
    };
}

void cluster_queue_want(struct cluster_queue *queue, double nodes)
{
    queue->wanted += nodes;
}
