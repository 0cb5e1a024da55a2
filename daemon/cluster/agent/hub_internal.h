/* What the hub's files share. */
#ifndef TASKLOOM_CLUSTER_AGENT_HUB_INTERNAL_H
#define TASKLOOM_CLUSTER_AGENT_HUB_INTERNAL_H

#include "base/map.h"
#include "cluster/agent/entrance.h"
#include "cluster/agent/ledger.h"
#include "runner/remote.h"

struct hub_allocation {
    uint64_t id;
    uid_t uid;
    bool dismissed;
    struct list agents;
};

/* One connection. An agent has many in turn. */
struct hub_caller {
    struct hub *hub;
    struct connection *connection;
    struct hub_agent *agent; /* NULL before its hello, and once it is sent away */
};

struct hub_agent {
    struct hub *hub;
    struct list siblings;
    struct hub_offer offer;
    uint64_t instance;
    void *data;
    struct hub_caller *caller;
    bool reachable;      /* it has a caller, whose inventory has been squared */
    struct map attempts; /* by ticket: those that haven't ended */
    struct map jobs; /* that it has had attempts of; the number is 1 with background processes */
    struct map finishes; /* by job: the hub_finish that waits for its answer */
};

struct hub_attempt {
    struct runner_attempt base;
    struct hub *hub;
    struct hub_agent *agent; /* NULL once it has ended */
    void *agent_data;
    struct hub_delivery *delivery; /* the report that is being written */
    bool listed;                   /* in the inventory being squared */
    char *failure;                 /* why its output can't be kept */
    struct ledger_entry entry;
};

struct hub {
    struct hub_options options;
    char *folder;
    char *program; /* this executable */
    struct entrance entrance;
    struct ledger ledger;
    struct arena scratch;
    struct map allocations;
    struct list attempts, finishes;
    uint64_t next_ticket;
    bool recovered;
    uv_timer_t tidy_timer;
};

/* hub.c */

/* Refuses a new agent past its user's quota. */
bool hub_has_room(const struct hub *hub, const struct hub_offer *offer, uint64_t instance,
                  struct error *error);
/* Finds the agent, or announces it. NULL if it isn't wanted. */
struct hub_agent *hub_agent_join(struct hub *hub, const struct hub_offer *offer, uint64_t instance);
/* Closes the entrance and deletes the ledger, soon, if nothing needs them. */
void hub_tidy_soon(struct hub *hub);

/* hub_talk.c */

extern const struct server_events hub_server_events;
/* Does nothing if it is away. */
void hub_tell(const struct hub_agent *agent, Wire__AgentVerb verb, const void *message);
void hub_send_away(struct hub_caller *caller);

/* hub_attempt.c */

/* False if the report breaks the protocol. */
bool hub_attempt_hear(struct hub_attempt *attempt, const Wire__AgentReport *report);
/* Tells an agent that is back where the attempt stands. */
void hub_attempt_resume(struct hub_attempt *attempt);
void hub_attempt_drop(const struct hub_agent *agent, uint64_t ticket);
/* Ends the agent's attempts that aren't `listed`. Their callbacks may end the agent itself. */
void hub_attempts_evict(struct hub_agent *agent, const char *cause);
void hub_attempt_destroy(struct hub_attempt *attempt);

/* hub_finish.c */

void hub_finish_tell(const struct hub_agent *agent, uint64_t job);
void hub_finish_hear(struct hub_agent *agent, const Wire__AgentJob *answer);
void hub_finishes_forgo(struct hub_agent *agent);
void hub_finishes_destroy(struct hub *hub);

#endif
