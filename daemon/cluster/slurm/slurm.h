/* Slurm queues. Given how many nodes each queue's waiting work could use, this asks for allocations
 * with `sbatch`, follows them with `squeue`, and gives them back, all as the queue's user. It hands
 * out the nodes whose agents connect, and knows nothing of what runs on them.
 *
 * Loop thread only. The structures are open for reading; a field that the owner writes says so. */
#ifndef TASKLOOM_CLUSTER_SLURM_SLURM_H
#define TASKLOOM_CLUSTER_SLURM_SLURM_H

#include "base/list.h"
#include "cluster/remote/agents.h"
#include "queues.pb-c.h"

struct api;
struct config;
struct slurm;
struct store;

/* The most that any of a queue's nodes has offered; zeros until one has. */
struct slurm_shape {
    uint64_t cpus, memory, gpus;
    uint64_t time; /* left of an allocation when it was first seen running */
};

struct slurm_queue {
    struct slurm *slurm;
    uint64_t id;
    uid_t uid;
    Wire__QueueAdd *settings;
    struct slurm_shape shape;
    struct list allocations;
    double wanted; /* the owner's: how many more nodes the waiting work could use */
    char *problem; /* why the last allocation came to nothing, or NULL */
    bool spent;    /* it was held, and that allocation is over */
    uint64_t polls_begun;

    /* Private. */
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
    struct slurm_queue *queue;
    struct list link;
    enum slurm_state state;
    uint64_t deadline; /* by clock_now(); 0 until Slurm has said */
    struct list nodes;
    uint64_t running; /* the owner's: its commands */
    bool in_use;      /* the owner's: it has had work since the last `measure` */

    /* Private. */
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

struct slurm_node {
    struct slurm_allocation *allocation;
    struct list link;
    struct agent_link *agent;
    struct agent_offer offer;
    bool reachable;
    void *data; /* the owner's */
};

struct slurm_hooks {
    /* Set each queue's `wanted`, which has been zeroed, and say whether any work is waiting. */
    bool (*measure)(void *context);
    void (*node_joined)(void *context, struct slurm_node *node);
    /* It may have become usable, or its time left is known. */
    void (*node_changed)(void *context, struct slurm_node *node);
    /* Its attempts have ended, and it is about to be freed. */
    void (*node_gone)(void *context, struct slurm_node *node);
    /* The poll numbered `polls_begun` is over. If `answered`, the states are as of then. */
    void (*polled)(void *context, struct slurm_queue *queue, bool answered);
    bool (*job_is_unfinished)(void *context, uint64_t job);
};

struct slurm_options {
    uv_loop_t *loop;
    const struct config *config;
    struct store *store;
    struct runners *runners;
    const struct slurm_hooks *hooks;
    void *context;
};

/* Reads the queues and allocations of earlier daemons, which blocks. */
struct slurm *slurm_create(const struct slurm_options *options, struct error *error);
void slurm_register(struct slurm *slurm, struct api *api);
/* Leaves the allocations to the next daemon. No hook runs afterwards. */
void slurm_stop(struct slurm *slurm);
/* Once the loop has run dry. Calls `node_gone` for the nodes that are left. */
void slurm_destroy(struct slurm *slurm);

/* For the runners' `found`, with an attempt of no unfinished job: its data, or NULL. */
void *slurm_found(struct slurm *slurm, struct runner_attempt *attempt,
                  const struct runner_found *found);
/* For the runners' `recovered`. Attempts on nodes are found before it returns. */
void slurm_recover(struct slurm *slurm);
struct agents *slurm_agents(const struct slurm *slurm);

/* Work has begun to wait: `measure` is called soon, and then for as long as it says so. */
void slurm_wake(struct slurm *slurm);
void slurm_poll_soon(struct slurm_queue *queue);

/* The user's queues, in a fixed order. NULL gives the first, and follows the last. */
struct slurm_queue *slurm_next_queue(const struct slurm *slurm, uid_t uid,
                                     const struct slurm_queue *previous);
struct slurm_queue *slurm_find_queue(const struct slurm *slurm, uid_t uid, const char *name);
/* Says so, with the nearest name. Yields false. */
bool slurm_no_such_queue(const struct slurm *slurm, uid_t uid, const char *name,
                         struct error *error);
/* How many more nodes `--max-nodes` allows than are running. */
uint32_t slurm_queue_room(const struct slurm_queue *queue);
/* Whether some allocation has yet to bring its nodes, which might be larger than `shape`. */
bool slurm_queue_expects_nodes(const struct slurm_queue *queue);
/* Appends why the queue has no more nodes. True if that is Slurm's doing, and so is news. */
bool slurm_queue_explain(const struct slurm_queue *queue, struct buffer *out);

static inline bool slurm_node_is_usable(const struct slurm_node *node)
{
    return node->reachable && node->allocation->state < SLURM_ENDING &&
           !node->allocation->given_back;
}

/* Whether commands of the user's may still be running on nodes from before this machine restarted.
 */
bool slurm_has_strays(const struct slurm *slurm, uid_t uid);

bool slurm_has_allocations(const struct slurm *slurm);
/* Gives every allocation back and asks for no more. `done` follows when they are gone. */
void slurm_release_all(struct slurm *slurm, void (*done)(void *data), void *data);

#endif
