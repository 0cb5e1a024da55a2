/*
 * The daemon's side of the agents: processes on the nodes of a Slurm allocation, which connect back
 * over TLS and run commands with runners of their own.
 *
 * An attempt on an agent is a struct runner_attempt like any other: the same events, cancel,
 * release and logs (which are copied to the daemon's disk). The daemon notes each one before it is
 * sent, so after a restart all are found at once, whether or not their agents have come back yet.
 *
 * Loop thread only. Callbacks never fire from inside a call, but for agents_recover() and
 * agents_end_allocation(), and may call anything here but agents_destroy().
 */
#ifndef TASKLOOM_CLUSTER_REMOTE_AGENTS_H
#define TASKLOOM_CLUSTER_REMOTE_AGENTS_H

#include "base/buffer.h"
#include "config/config.h"
#include "runner/runners.h"

struct agents;
struct agent_link;

/* What an agent offers: what Slurm gave it on its node. */
struct agent_offer {
    uint64_t allocation; /* as given to agents_script() */
    uint64_t memory;     /* bytes */
    uint32_t cpus, gpus;
    uint32_t uid;
    char node[68];
};

struct agents_events {
    /*
     * A new agent, or at recovery one that had attempts. Return its `data`; or NULL if the
     * allocation is unknown or ended, and it is sent away and its attempts are evicted.
     */
    void *(*joined)(void *context, struct agent_link *agent, const struct agent_offer *offer);
    /*
     * Whether it is connected; at first it isn't. Start nothing on one that is away. Its attempts
     * keep running there, and end only when it is back or its allocation is ended.
     */
    void (*reachable)(void *data, bool reachable);
    /* Asked about the jobs of an agent that was away, in case they ended meanwhile. */
    bool (*job_is_unfinished)(void *context, uint64_t job);
};

struct agents_options {
    uv_loop_t *loop;
    struct runners *runners;
    /*
     * Its state directory gets agents/, once an allocation needs it. `agent_listen` is where agents
     * connect: by default this machine's name, and a port that is kept over restarts.
     */
    const struct config *config;
    struct agents_events events;
    void *context;
};

/* It listens only while some allocation is open. */
struct agents *agents_create(const struct agents_options *options);

/* Leaves the agents running, for the next daemon. Call runners_destroy() before the loop runs on.
 */
void agents_destroy(struct agents *agents);

/*
 * Call once, from the runners' `recovered`, after agents_open_allocation() for each allocation that
 * may still be alive. Calls `joined`, and the runners' `found` and `ended`, before it returns.
 */
void agents_recover(struct agents *agents);

/* Admits agents that hold the credential of this allocation and user. Never reuse a number. */
bool agents_open_allocation(struct agents *agents, uint64_t id, uid_t uid, struct error *error);

/*
 * Appends a /bin/sh script that starts an agent on each node, through srun, and ends when they do
 * or one fails. Give it to `sbatch` on standard input, or inside an allocation to `/bin/sh -s`. It
 * holds the credential, so it belongs in no argument, variable or log.
 */
void agents_script(const struct agents *agents, uint64_t id, struct buffer *script);

/* Asks its agents to leave, which ends the batch job. Follow it up with agents_end_allocation(). */
void agents_dismiss_allocation(struct agents *agents, uint64_t id);

/*
 * Once Slurm says that it is gone: voids its credential and ends its attempts as RUNNER_EVICTED.
 * Its agents' handles die, with no `reachable`.
 */
void agents_end_allocation(struct agents *agents, uint64_t id);

/*
 * As runners_start(), but `input` is copied too, and the bits of `cpus` count the agent's cores
 * from 0. The command also gets the node's SLURM_* and CUDA_VISIBLE_DEVICES.
 */
struct runner_attempt *agents_start(struct agent_link *agent, const struct runner_command *command,
                                    void *data);

/* The `data` of the agent that has this attempt, or NULL for a local one. For use in `found`. */
void *agents_data_of(const struct runner_attempt *attempt);

/* Call it in place of runners_finish_job(): it does the same on the owner's agents too. */
void agents_finish_job(struct agents *agents, uint64_t job, uid_t owner,
                       void (*done)(void *data, const char *stopped), void *data);

#endif
