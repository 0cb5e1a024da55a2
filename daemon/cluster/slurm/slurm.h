/* Slurm queues. Given how many nodes each queue's waiting work could use, this asks for allocations
 * with `sbatch`, follows them with `squeue`, and gives them back, all as the queue's user. It hands
 * out the nodes whose agents connect, and knows nothing of what runs on them.
 *
 * Loop thread only. Other folders see it through cluster/cluster.h. */
#ifndef TASKLOOM_CLUSTER_SLURM_SLURM_H
#define TASKLOOM_CLUSTER_SLURM_SLURM_H

#include "base/list.h"
#include "cluster/cluster.h"
#include "cluster/remote/agents.h"
#include "queues.pb-c.h"

/* The most that any of a queue's nodes has offered; zeros until one has. */
struct slurm_shape {
    uint64_t cpus, memory, gpus;
    uint64_t time; /* left of an allocation when it was first seen running */
};

struct cluster_queue {
    struct cluster *cluster;
    uint64_t id;
    uid_t uid;
    Wire__QueueAdd *settings;
    struct slurm_shape shape;
    struct list allocations;
    double wanted; /* how many more nodes the waiting work could use */
    char *problem; /* why the last allocation came to nothing, or NULL */
    bool spent;    /* it was held, and that allocation is over */
    uint64_t polls_begun;

    struct list link;
    struct list removers; /* requests that wait for its allocations to go */
    bool removed;
    unsigned pending; /* tools and writes that will come back to it */
    bool polling;
    char *silence; /* why the last poll failed, or NULL */
    uint64_t last_poll, poll_gap;
    uint64_t next_submission, backoff;
};

enum slurm_state {
    SLURM_SUBMITTING,
    SLURM_PENDING,
    SLURM_RUNNING,
    SLURM_ENDING,
    SLURM_GONE,
};

struct slurm_allocation {
    struct cluster_queue *queue;
    struct list link;
    enum slurm_state state;
    uint64_t deadline; /* by clock_now(); 0 until Slurm has said */
    struct list nodes;
    uint64_t running; /* holds on its nodes */
    bool in_use;      /* it has had work since the last `measure` */

    uint64_t key;
    char job[24];    /* Slurm's id */
    char reason[96]; /* Slurm's */
    bool given_back;
    bool restored;
    bool rebooted; /* this machine has been since, and so what runs there is not known */
    bool ever_used;
    uint64_t poll; /* the latest that asked about it */
    unsigned misses;
    uint64_t last_used, last_contact;
    struct slurm_tool *holder; /* what runs a held allocation's agents */
};

struct cluster_node {
    struct slurm_allocation *allocation;
    struct list link;
    struct agent_link *agent;
    struct agent_offer offer;
    bool reachable;
    void *data; /* from `node_joined` */
};

void slurm_poll_soon(struct cluster_queue *queue);
/* How many more nodes `--max-nodes` allows than are running. */
uint32_t slurm_queue_room(const struct cluster_queue *queue);
/* Whether some allocation has yet to bring its nodes, which might be larger than `shape`. */
bool slurm_queue_expects_nodes(const struct cluster_queue *queue);

#endif
