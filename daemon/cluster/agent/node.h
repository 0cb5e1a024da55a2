/* What Slurm gave an agent on its node, as its variables and affinity tell. */
#ifndef TASKLOOM_CLUSTER_AGENT_NODE_H
#define TASKLOOM_CLUSTER_AGENT_NODE_H

#include "base/vec.h"
#include "cluster/agent/wire.h"

struct node {
    char name[68];
    Wire__AgentHello hello;  /* the offer */
    VEC(uint32_t) cores;     /* that the agent may run on */
    struct buffer variables; /* for every command, each with its NUL */
};

void node_init(struct node *node);
/* Appends the node's variables and then the command's own, with its GPUs named as on this node. */
void node_add_variables(const struct node *node, struct runner_strings own, struct buffer *out);
void node_fini(struct node *node);

#endif
