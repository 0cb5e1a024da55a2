/* Commands on other machines. This places them, deals with a node that goes away, and
 * works out how many nodes the waiting commands could use of each queue. */
#ifndef TASKLOOM_COMMANDS_NODES_H
#define TASKLOOM_COMMANDS_NODES_H

#include "cluster/cluster.h"
#include "commands/command.h"

/* It outlives the cluster's node for as long as an attempt or a group refers to it. */
struct remote_node {
    struct commands *commands;
    struct cluster_node *host; /* NULL once it is gone */
    struct policy_node *slots;
    struct list open;       /* in `commands->open_nodes` */
    struct list confirming; /* commands that failed here */
    size_t references;
    char *name;
};

extern const struct cluster_hooks nodes_hooks;
/* Admits queued commands to the nodes that have room. */
void nodes_dispatch(struct commands *commands);
/* Whether an attempt may start there now. */
bool node_is_usable(const struct remote_node *node);
/* An attempt enters when it is granted there, leaves with its reservation, and at last unrefs. */
void node_enter(struct remote_node *node, struct attempt *attempt);
void node_leave(struct remote_node *node, const struct attempt *attempt);
void node_unref(struct remote_node *node);
/* For a failed attempt. True if a check of its node will show whether it was in fact evicted. */
bool node_begin_confirming(struct command *command);
/* Keeps the node in use until nodes_release_group(), as the job has background processes there. */
void node_hold_for_group(struct remote_node *node, struct command_group *group);
void nodes_release_group(struct command_group *group);

/* The cluster's `measure`. */
bool demand_measure(void *context);
/* Says what a queued command waits for elsewhere. False if its wait for this machine follows. */
bool demand_explain(const struct command *command, struct buffer *out);

#endif
