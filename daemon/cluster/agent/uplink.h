/*
 * An agent's connection to its daemon, made again whenever it breaks. Loop thread only. No callback
 * fires from inside a call.
 */
#ifndef TASKLOOM_CLUSTER_AGENT_UPLINK_H
#define TASKLOOM_CLUSTER_AGENT_UPLINK_H

#include <uv.h>

#include "cluster/agent/wire.h"

struct uplink;

struct uplink_events {
    /* The hello is sent: send the inventory. All that was sent before may have been lost. */
    void (*connected)(void *data);
    /* The message lasts for the call. */
    void (*order)(void *data, Wire__AgentVerb verb, const void *message);
    /* The loop is about to wait: what is sent now goes out in one write. May be NULL. */
    void (*flushing)(void *data);
    /* The last event. `error` is NULL if the daemon sent the agent away. */
    void (*ended)(void *data, const struct error *error);
};

/* `hello` has the node and what it offers, and must last. The credential is copied. */
struct uplink *uplink_create(uv_loop_t *loop, const struct agent_credential *credential,
                             const Wire__AgentHello *hello, const struct uplink_events *events,
                             void *data, struct error *error);
/* The loop must run on for the memory to be freed. */
void uplink_destroy(struct uplink *uplink);

/* Dropped if there is no connection. */
void uplink_send(struct uplink *uplink, Wire__AgentVerb verb, const void *message);

#endif
