/* What the files of the agent's own process share. */
#ifndef TASKLOOM_CLUSTER_AGENT_INTERNAL_H
#define TASKLOOM_CLUSTER_AGENT_INTERNAL_H

#include "base/vec.h"
#include "cluster/agent/wire.h"
#include "runner/process/launcher.h"

/* What Slurm gave an agent on its node, as its variables and affinity tell. */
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

/* Runs the daemon's commands, with their files in `folder`, until it is sent away or fails. */
void dispatcher_run(const struct agent_credential *credential, struct launcher launcher,
                    const char *folder, struct error *error);

#endif
