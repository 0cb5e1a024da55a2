/*
 * An agent's attempts: it gives the daemon's orders to runners on its own node, and reports back.
 * It keeps each attempt and its output until the daemon has them, so a broken connection loses
 * nothing. Loop thread only.
 */
#ifndef TASKLOOM_CLUSTER_AGENT_WORKSHOP_H
#define TASKLOOM_CLUSTER_AGENT_WORKSHOP_H

#include "base/list.h"
#include "base/map.h"
#include "cluster/agent/node.h"
#include "cluster/agent/uplink.h"
#include "runner/runners.h"

struct workshop {
    struct runners *runners;
    struct uplink *uplink;
    const struct node *node;
    struct map pieces; /* by ticket */
    struct map jobs;   /* by the daemon's id */
    struct list all_pieces, all_jobs;
    struct list due;     /* pieces that may have something to report */
    struct list delayed; /* pieces whose end is held back, the earliest first */
    uint64_t last_job;
    uint64_t hushed_until;
    uv_timer_t timer;
};

/* The runners' events for the attempts that it starts. */
void workshop_on_output(void *data, const struct runner_log logs[RUNNER_STREAMS]);
void workshop_on_held(void *data, const char *holders);
void workshop_on_ended(void *data, const struct runner_outcome *outcome);

/* The caller then sets `runners` and `uplink`. */
void workshop_init(struct workshop *workshop, uv_loop_t *loop, const struct node *node);
/* Once the runners are destroyed, its timer is closed and the loop has run out. */
void workshop_fini(struct workshop *workshop);

void workshop_send_inventory(struct workshop *workshop);
void workshop_obey(struct workshop *workshop, Wire__AgentVerb verb, const void *message);
void workshop_send_reports(struct workshop *workshop);

/* Reports nothing for a moment, as the allocation may be about to end. */
void workshop_hush(struct workshop *workshop);

#endif
