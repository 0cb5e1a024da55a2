/*
 * An agent's attempts: it gives the daemon's orders to runners on its own node, and reports back.
 * It keeps each attempt and its output until the daemon has them, so a broken connection loses
 * nothing. Loop thread only.
 */
#ifndef TASKLOOM_CLUSTER_AGENT_DISPATCHER_H
#define TASKLOOM_CLUSTER_AGENT_DISPATCHER_H

#include "base/list.h"
#include "base/map.h"
#include "cluster/agent/node.h"
#include "cluster/agent/uplink.h"
#include "runner/runners.h"

struct dispatcher {
    struct runners *runners;
    struct uplink *uplink;
    const struct node *node;
    struct map attempts;  /* by ticket */
    struct map jobs;      /* by the daemon's id */
    struct list all_jobs; /* those that are finishing too */
    struct list due;      /* attempts that may have something to report */
    struct list delayed;  /* attempts whose end is held back, the earliest first */
    uint64_t last_job;
    uint64_t paused_until;
    uv_timer_t timer;
};

/* The runners' events for the attempts that it starts. */
void dispatcher_on_output(void *data, const struct runner_log logs[RUNNER_STREAMS]);
void dispatcher_on_held(void *data, const char *holders);
void dispatcher_on_ended(void *data, const struct runner_outcome *outcome);

/* The caller then sets `runners` and `uplink`. */
void dispatcher_init(struct dispatcher *dispatcher, uv_loop_t *loop, const struct node *node);
/* Once the runners are destroyed, its timer is closed and the loop has run out. */
void dispatcher_fini(struct dispatcher *dispatcher);

/* The uplink's events, whose data is the dispatcher. */
void dispatcher_send_inventory(void *data);
void dispatcher_obey(void *data, Wire__AgentVerb verb, const void *message);
void dispatcher_send_reports(void *data);

/* Reports nothing for a moment, as the allocation may be about to end. */
void dispatcher_pause_reports(struct dispatcher *dispatcher);

#endif
