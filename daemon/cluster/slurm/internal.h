/* Slurm queues. Given how many nodes each queue's waiting work could use, this asks for allocations
 * with `sbatch`, follows them with `squeue`, and gives them back, all as the queue's user. It hands
 * out the nodes whose agents connect, and knows nothing of what runs on them.
 *
 * Loop thread only. Other folders see it through cluster/cluster.h. */
#ifndef TASKLOOM_CLUSTER_SLURM_INTERNAL_H
#define TASKLOOM_CLUSTER_SLURM_INTERNAL_H

#include "base/clock.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/text.h"
#include "cluster/agent/wire.h"
#include "cluster/cluster.h"
#include "cluster/remote/agents.h"
#include "cluster/slurm/words.h"
#include "queues.pb-c.h"
#include "runner/backend.h"
#include "store/store.h"

/* Tools run as attempts of jobs that have this bit, which no real job reaches. */
#define SLURM_TOOL_JOB (UINT64_C(1) << 62)

struct cluster {
    struct cluster_options options;
    struct agents *agents;
    struct list queues;
    struct map allocations; /* by key */
    size_t rebooted;        /* how many of those are from before this machine restarted */
    struct list tools;
    uv_timer_t timer;
    bool recovered;
    bool stopped;

    bool releasing;
    uint64_t release_deadline;
    void (*released)(void *data);
    void *released_data;
};

struct cluster_queue {
    struct cluster *cluster;
    uint64_t id;
    uid_t uid;
    Wire__QueueAdd *settings;
    char *directory; /* this and the next three follow from the settings */
    struct runner_strings environment;
    uint64_t idle;
    uint32_t nodes_each;
    struct cluster_size largest; /* this and the next are as in struct cluster_queue_info */
    uint64_t time_granted;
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

struct slurm_allocation {
    struct cluster_queue *queue;
    struct list link;
    enum slurm_state state;
    uint64_t deadline; /* by clock_now(); 0 until Slurm has said */
    struct list nodes;
    uint64_t running; /* holds on its nodes */
    bool in_use;      /* it has had work since the last `measure` */

    uint64_t key;
    char name[32];   /* its job name in Slurm */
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

/* slurm.c */
uint64_t slurm_random_key(void);

/* queue.c. A queue owns its settings, which protobuf-c unpacked. */
struct cluster_queue *queue_create(struct cluster *cluster, uint64_t id, uid_t uid,
                                   Wire__QueueAdd *settings);
void queue_destroy(struct cluster_queue *queue);
void queue_store(const struct cluster_queue *queue, enum store_mode mode, store_done_fn *done,
                 void *data);
void queue_restore(void *cluster, const struct store_item *item);
/* Forgets a removed queue, if nothing of it is left. */
void queue_reap(struct cluster_queue *queue);
/* How many more nodes `--max-nodes` allows than are running. */
uint32_t queue_room(const struct cluster_queue *queue);
/* Takes the text, and puts the next submission off for longer than last time. */
void queue_back_off(struct cluster_queue *queue, char *problem);

/* allocation.c */
void allocation_submit(struct cluster_queue *queue);
void allocation_restore(void *data, const struct store_item *item);
void allocation_forget(struct slurm_allocation *allocation);
void allocation_give_back(struct slurm_allocation *allocation);
void allocation_cancel(struct slurm_allocation *allocation);
/* Slurm says that it is gone; `how` is in words. */
void allocation_end(struct slurm_allocation *allocation, const char *how);
void allocation_free(struct slurm_allocation *allocation);

/* poll.c */
void poll_soon(struct cluster_queue *queue);
void poll_if_due(struct cluster_queue *queue);

/* handlers.c. With an error, the removal could not be seen through. */
void handlers_answer_removers(struct cluster_queue *queue, const struct error *error);

/* tool.c: runs a program as a queue's user, with the queue's environment. */
struct tool_result {
    bool succeeded;
    bool never_started;
    const char *output;
    const char *complaint; /* its standard error on one line, or else how it ended */
};
typedef void tool_done_fn(struct cluster_queue *queue, uint64_t key,
                          const struct tool_result *result);

struct tool_order {
    struct buffer argv; /* both buffers are taken over */
    struct buffer input;
    const char *directory; /* NULL for the root */
    uint64_t key;          /* given back to `done`, which may be NULL */
    tool_done_fn *done;
    bool holder; /* it has no time limit, and a later daemon can find it by `key` */
};
void tool_argument(struct tool_order *order, const char *format, ...) PRINTF_LIKE(2, 3);
struct slurm_tool *tool_run(struct cluster_queue *queue, struct tool_order *order);
/* Takes over the events of an attempt that has just been started or found. */
struct slurm_tool *tool_follow(struct cluster_queue *queue, struct runner_attempt *attempt,
                               uint64_t key, tool_done_fn *done);
void tool_cancel(struct slurm_tool *tool);
void tools_abandon(struct cluster *cluster);

#endif
