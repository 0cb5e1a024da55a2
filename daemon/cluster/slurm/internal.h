/* What the files of daemon/cluster/slurm share. */
#ifndef TASKLOOM_CLUSTER_SLURM_INTERNAL_H
#define TASKLOOM_CLUSTER_SLURM_INTERNAL_H

#include "base/clock.h"
#include "base/map.h"
#include "cluster/slurm/slurm.h"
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
uint64_t queue_idle(const struct cluster_queue *queue);
uint32_t queue_nodes_each(const struct cluster_queue *queue);
/* Takes the text, and puts the next submission off for longer than last time. */
void queue_back_off(struct cluster_queue *queue, char *problem);

/* allocation.c */
void allocation_submit(struct cluster_queue *queue);
void allocation_restore(void *data, const struct store_item *item);
/* Once the runners are accounted for: forgets a held allocation whose holder was not found. */
void allocation_settle(struct slurm_allocation *allocation);
void allocation_give_back(struct slurm_allocation *allocation);
void allocation_cancel(struct slurm_allocation *allocation);
/* Slurm says that it is gone; `how` is in words. */
void allocation_end(struct slurm_allocation *allocation, const char *how);
void allocation_free(struct slurm_allocation *allocation);
/* Its job name in Slurm. */
struct allocation_name {
    char text[32];
};
struct allocation_name allocation_name(const struct slurm_allocation *allocation);

/* nodes.c. If `answered`, the allocations' states are as of the poll that is now over. */
void nodes_report_poll(const struct cluster_queue *queue, bool answered);

/* poll.c */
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
struct slurm_tool *tool_adopt(struct cluster_queue *queue, struct runner_attempt *attempt,
                              uint64_t key, tool_done_fn *done);
void tool_cancel(struct slurm_tool *tool);
void tools_abandon(struct cluster *cluster);

#endif
