/* What the daemon's files share. */
#ifndef TASKLOOM_CLUSTER_REMOTE_INTERNAL_H
#define TASKLOOM_CLUSTER_REMOTE_INTERNAL_H

#include "base/map.h"
#include "cluster/remote/journal.h"
#include "cluster/remote/port.h"
#include "runner/remote.h"

struct agent_allocation {
    uint64_t id;
    uid_t uid;
    bool dismissed;
    struct list agents;
};

/* One connection. An agent has many in turn. */
struct agent_connection {
    struct agents *agents;
    struct connection *connection;
    struct agent_link *agent; /* NULL before its hello, and once it is sent away */
};

struct agent_link {
    struct agents *agents;
    struct list siblings;
    struct agent_offer offer;
    uint64_t instance;
    void *data;
    struct agent_connection *caller;
    bool reachable;      /* it has a caller, whose inventory has been squared */
    struct map attempts; /* by ticket: those that haven't ended */
    struct map jobs; /* that it has had attempts of; the number is 1 with background processes */
    struct map finishes; /* by job: the remote_finish that waits for its answer */
};

struct remote_attempt {
    struct runner_attempt base;
    struct agents *agents;
    struct agent_link *agent; /* NULL once it has ended */
    void *agent_data;
    struct log_write *delivery; /* the report that is being written */
    bool listed;                /* in the inventory being squared */
    char *failure;              /* why its output can't be kept */
    struct journal_entry entry;
};

struct agents {
    struct agents_options options;
    char *folder;
    char *program; /* this executable */
    struct agent_port port;
    struct journal journal;
    struct arena scratch;
    struct map allocations;
    struct list attempts, finishes;
    uint64_t next_ticket;
    bool recovered;
    uv_timer_t tidy_timer;
};

/* agents.c */

/* Refuses a new agent past its user's quota. */
bool agents_has_room(const struct agents *agents, const struct agent_offer *offer,
                     uint64_t instance, struct error *error);
/* Finds the agent, or announces it. NULL if it isn't wanted. */
struct agent_link *agent_link_join(struct agents *agents, const struct agent_offer *offer,
                                   uint64_t instance);
/* Closes the port and deletes the journal, soon, if nothing needs them. */
void agents_tidy_soon(struct agents *agents);

/* agents_talk.c */

extern const struct server_events agents_server_events;
/* Does nothing if it is away. */
void agent_link_send(const struct agent_link *agent, Wire__AgentVerb verb, const void *message);
void agents_send_away(struct agent_connection *caller);

/* remote_attempt.c */

/* False if the report breaks the protocol. */
bool remote_attempt_hear(struct remote_attempt *attempt, const Wire__AgentReport *report);
/* Tells an agent that is back where the attempt stands. */
void remote_attempt_resume(struct remote_attempt *attempt);
void remote_attempt_drop(const struct agent_link *agent, uint64_t ticket);
/* Ends the agent's attempts that aren't `listed`. Their callbacks may end the agent itself. */
void remote_attempts_evict(struct agent_link *agent, const char *cause);
void remote_attempt_destroy(struct remote_attempt *attempt);

/* remote_finish.c */

void remote_finish_tell(const struct agent_link *agent, uint64_t job);
void remote_finish_hear(struct agent_link *agent, const Wire__AgentJob *answer);
void remote_finishes_forgo(struct agent_link *agent);
void remote_finishes_destroy(struct agents *agents);

#endif
