/* What the files of this folder share. */
#ifndef TASKLOOM_CLUSTER_REMOTE_INTERNAL_H
#define TASKLOOM_CLUSTER_REMOTE_INTERNAL_H

#include "base/map.h"
#include "base/vec.h"
#include "cluster/agent/wire.h"
#include "cluster/remote/agents.h"
#include "net/certificate.h"
#include "net/server.h"
#include "runner/backend.h"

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
    struct journal *journal; /* the spool for its next attempts, or NULL */
    struct agent_connection *caller;
    bool reachable;      /* it has a caller, whose inventory has been checked */
    struct map attempts; /* by ticket: those that haven't ended */
    struct map jobs; /* that it has had attempts of; the number is 1 with background processes */
    struct map finishes; /* by job: the job_finish that waits for its answer */
};

struct remote_attempt {
    struct runner_attempt base;
    struct agent_link *agent; /* NULL once it has ended */
    void *agent_data;
    struct log_write *write; /* the report that is being written */
    bool listed;             /* in the inventory that is being checked */
    bool may_have_run;       /* its spool is damaged, and may have lost the record of its end */
    char *failure;           /* why its output can't be kept */
    struct list postponed;   /* while a shortage holds up its start, or the copying of its output */
    Wire__AgentStart *unsent; /* a copy, if it could not be noted at once */
};

struct agents {
    struct agents_options options;
    char *folder;
    char *program;         /* this executable */
    struct server *server; /* NULL while the port is closed */
    struct certificate certificate;
    struct address address; /* as agents are told */
    struct {
        uint8_t secret[32]; /* from which each allocation's token is derived */
        uint32_t port;
    } kept; /* on disk */
    struct arena scratch;
    struct map allocations;
    struct list postponed; /* attempts */
    bool retrying;         /* a timer will send those */
    uint64_t next_ticket;
    bool recovered;
};

/* agents.c */

/* Refuses a new agent past its user's quota. */
bool agents_has_room(const struct agents *agents, const struct agent_offer *offer,
                     uint64_t instance, struct error *error);
/* Finds the agent, or announces it. NULL if it isn't wanted. */
struct agent_link *agent_link_join(struct agents *agents, const struct agent_offer *offer,
                                   uint64_t instance);
void remote_finish_tell(const struct agent_link *agent, uint64_t job);
void remote_finish_hear(struct agent_link *agent, const Wire__AgentJob *answer);
void remote_finishes_forgo(struct agent_link *agent);

/* port.c */

/* Waits for the disk the first time. */
bool agents_open_port(struct agents *agents, struct error *error);
struct agent_credential agents_credential(const struct agents *agents,
                                          const struct agent_allocation *allocation);

/* connection.c */

extern const struct server_events agents_server_events;
/* Does nothing if it is away. */
void agent_link_send(const struct agent_link *agent, Wire__AgentVerb verb, const void *message);
void agents_send_away(struct agent_connection *caller);

/* attempt.c */

extern const struct attempt_backend remote_backend;
/* For one that is found in a spool. `agent` is NULL if that is gone. */
void remote_attempt_adopt(struct remote_attempt *attempt, struct agent_link *agent);
/* False if the report breaks the protocol. */
bool remote_attempt_hear(struct agent_link *agent, const Wire__AgentReport *report);
/* Tells an agent that is back where the attempt stands. */
void remote_attempt_resume(struct remote_attempt *attempt);
/* Ends the agent's attempts that aren't `listed`. Their callbacks may end the agent itself. */
void remote_attempts_evict(struct agent_link *agent, const char *cause);

/* spools.c and upgrade.c. A failure sets errno too. */

/* This slot of an agent's spool describes the agent. */
enum {
    AGENT_SLOT = 0
};

struct journal *agent_spool_create(struct agents *agents, const struct agent_offer *offer,
                                   uint64_t instance, struct error *error);
bool agent_spool_write(const struct journal *journal, struct spool_record *record,
                       struct error *error);
/* Gives it a slot in its agent's spool, or in a new one if that is full. */
bool agent_spool_note_start(struct remote_attempt *attempt, struct error *error);
bool agents_upgrade_files(struct agents *agents, struct error *error);

#endif
