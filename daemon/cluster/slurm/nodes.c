/* Queues and nodes in the neutral terms of cluster/cluster.h. */
#include "cluster/slurm/internal.h"

struct cluster_queue_info cluster_queue_info(const struct cluster_queue *queue)
{
    return (struct cluster_queue_info){
        .id = queue->id,
        .name = queue->settings->name,
        .time_limit = queue->settings->time,
        .time_granted = queue->shape.time,
        .largest = {queue->shape.cpus, queue->shape.memory, queue->shape.gpus},
        .expects_nodes = slurm_queue_expects_nodes(queue),
        .can_grow = queue->wanted < slurm_queue_room(queue) && !queue->problem,
        .closed = !queue->spent    ? NULL
                  : queue->problem ? queue->problem
                                   : "its allocation has ended",
    };
}

void cluster_queue_want(struct cluster_queue *queue, double nodes)
{
    queue->wanted += nodes;
}

bool cluster_node_is_reachable(const struct cluster_node *node)
{
    return node->reachable;
}

bool cluster_node_is_usable(const struct cluster_node *node)
{
    return node->reachable && node->allocation->state < SLURM_ENDING &&
           !node->allocation->given_back;
}

uint64_t cluster_node_time_left(const struct cluster_node *node)
{
    const uint64_t now = clock_now();
    return MAX(node->allocation->deadline, now) - now;
}

void cluster_node_hold(struct cluster_node *node)
{
    node->allocation->running++;
}

void cluster_node_release(struct cluster_node *node)
{
    node->allocation->running--;
    node->allocation->in_use = true;
}

uint64_t cluster_node_check(struct cluster_node *node)
{
    struct cluster_queue *queue = node->allocation->queue;
    const uint64_t check = queue->polls_begun + 1;
    slurm_poll_soon(queue);
    return check;
}

void nodes_report_poll(const struct cluster_queue *queue, bool answered)
{
    list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
        list_each (&allocation->nodes, node, struct cluster_node, link) {
            const bool alive = answered ? allocation->state < SLURM_ENDING : node->reachable;
            queue->cluster->options.hooks->node_checked(node->data, queue->polls_begun,
                                                        alive && !allocation->given_back);
        }
    }
}

struct runner_attempt *cluster_node_start(struct cluster_node *node,
                                          const struct runner_command *command, void *data)
{
    return agents_start(node->agent, command, data);
}

void *cluster_node_of(const struct runner_attempt *attempt)
{
    const struct cluster_node *node = agents_data_of(attempt);
    return node ? node->data : NULL;
}
