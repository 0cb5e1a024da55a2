/* Other machines, as the command scheduler sees them. A user's queue brings nodes while work waits
 * for them, and a node lasts until its allocation ends. cluster/slurm implements this.
 *
 * Loop thread only. */
#ifndef TASKLOOM_CLUSTER_CLUSTER_H
#define TASKLOOM_CLUSTER_CLUSTER_H

#include "base/buffer.h"
#include "base/list.h"
#include "runner/runners.h"

/* What messages call the batch system. */
#define CLUSTER_NAME "Slurm"

struct api;
struct cluster;
struct cluster_queue;
struct config;
struct store;

struct cluster_size {
    uint64_t cpus, memory, gpus;
};

/* Only the cluster writes to it. */
struct cluster_node {
    char name[68];
    uid_t uid;
    uint64_t queue; /* its id */
    struct cluster_size size;
    bool reachable;
    void *data; /* from `node_joined` */
    struct slurm_allocation *allocation;
    struct list link;
    struct agent_link *agent;
};

/* `context` is the options', and `data` what `node_joined` returned. */
struct cluster_hooks {
    /* Call cluster_queue_want() for the work that waits, and say whether there is any. */
    bool (*measure)(void *context);
    void *(*node_joined)(void *context, struct cluster_node *node);
    /* It may have become usable, or its time left is known. */
    void (*node_changed)(void *data);
    /* The check with this number is over. A node that is not `healthy` will soon be gone. */
    void (*node_checked)(void *data, uint64_t check, bool healthy);
    /* Its attempts have ended, and it is about to be freed. */
    void (*node_gone)(void *data);
    bool (*job_is_unfinished)(void *context, uint64_t job);
};

struct cluster_options {
    uv_loop_t *loop;
    const struct config *config;
    struct store *store;
    struct runners *runners;
    const struct cluster_hooks *hooks;
    void *context;
};

/* Reads the queues and allocations of earlier daemons, which blocks. */
struct cluster *cluster_create(const struct cluster_options *options, struct error *error);
void cluster_register(struct cluster *cluster, struct api *api);
/* Leaves the allocations to the next daemon. No hook runs afterwards, but in cluster_destroy(). */
void cluster_stop(struct cluster *cluster);
/* Once the loop has run dry. Calls `node_gone` for the nodes that are left. */
void cluster_destroy(struct cluster *cluster);

/* For the runners' `found`, with an attempt of no unfinished job: its data, or NULL. */
void *cluster_found(struct cluster *cluster, struct runner_attempt *attempt,
                    const struct runner_found *found);
/* For the runners' `recovered`. Attempts on nodes are found before it returns. */
void cluster_recover(struct cluster *cluster);
/* Whether commands of the user's may still run on nodes from before this machine restarted. */
bool cluster_has_strays(const struct cluster *cluster, uid_t uid);

/* Work has begun to wait: `measure` is called soon, and then for as long as it says so. */
void cluster_wake(struct cluster *cluster);
/* As runners_finish_job(), on the owner's nodes and then on this machine. */
void cluster_finish_job(struct cluster *cluster, uint64_t job, uid_t owner,
                        void (*done)(void *data, const char *stopped), void *data);

bool cluster_has_allocations(const struct cluster *cluster);
/* Gives every allocation back and asks for no more. `done` follows when they are gone. */
void cluster_release_all(struct cluster *cluster, void (*done)(void *data), void *data);

/* ---- Queues ---- */

struct cluster_queue_info {
    uint64_t id;
    const char *name;
    uint64_t time_limit;         /* that its allocations ask for, or 0 */
    uint64_t time_granted;       /* the longest that one was seen to have left, or 0 */
    struct cluster_size largest; /* the most that any of its nodes has offered; zeros until then */
    bool expects_nodes;          /* some are on their way, and may be larger */
    bool can_grow;               /* by more nodes than are wanted already */
    const char *closed;          /* why it will never have a node again, or NULL */
};

/* The user's queues, in a fixed order. NULL gives the first, and follows the last. */
struct cluster_queue *cluster_next_queue(const struct cluster *cluster, uid_t uid,
                                         const struct cluster_queue *previous);
struct cluster_queue *cluster_find_queue(const struct cluster *cluster, uid_t uid,
                                         const char *name);
/* Says so, with the nearest name. Yields false. */
bool cluster_no_such_queue(const struct cluster *cluster, uid_t uid, const char *name,
                           struct error *error);
struct cluster_queue_info cluster_queue_info(const struct cluster_queue *queue);
/* During `measure`: adds to the number of nodes that the waiting work could use. */
void cluster_queue_want(struct cluster_queue *queue, double nodes);
/* Appends why the queue has no more nodes. True if that is the batch system's doing, and so news.
 */
bool cluster_queue_explain(const struct cluster_queue *queue, struct buffer *out);

/* ---- Nodes ---- */

/* Whether an attempt may start there now. */
bool cluster_node_is_usable(const struct cluster_node *node);
uint64_t cluster_node_time_left(const struct cluster_node *node);
/* A node is not given back as idle until each hold on it has been released. */
void cluster_node_hold(struct cluster_node *node);
void cluster_node_release(struct cluster_node *node);
/* Asks soon whether its allocation lives. Returns the first check that will begin after now. */
uint64_t cluster_node_check(struct cluster_node *node);
/* As runners_start(), but the bits of `cpus` count the node's cores from 0. */
struct runner_attempt *cluster_node_start(struct cluster_node *node,
                                          const struct runner_command *command, void *data);
/* The `data` of the node that has this attempt, or NULL for a local one. */
void *cluster_node_of(const struct runner_attempt *attempt);

#endif
