/* the daemon's connections: who is calling, and what they say. */
#include "cluster/remote/internal.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"

/* An inventory of a hundred thousand attempts fits. */
enum {
    FRAME_LIMIT = 1 << 20,
    CPU_LIMIT = 1 << 16
};

void agent_link_send(const struct agent_link *agent, Wire__AgentVerb verb, const void *message)
{
    struct error error;
    if (agent->reachable &&
        !connection_send(agent->caller->connection, agent_frame(verb), message, NULL, &error))
        connection_refuse(agent->caller->connection, &error);
}

static void detach(struct agent_connection *caller)
{
    if (caller->agent) {
        caller->agent->caller = NULL;
        caller->agent->reachable = false;
    }
    caller->agent = NULL;
}

void agents_send_away(struct agent_connection *caller)
{
    const struct error reason = {ERROR_STATE, "its allocation has ended"};
    detach(caller);
    (void)connection_send(caller->connection, agent_frame(WIRE__AGENT_VERB__VERB_AGENT_DISMISS),
                          NULL, NULL, NULL);
    connection_refuse(caller->connection, &reason);
}

/* Its callback may end the agent. */
static void lose(struct agent_connection *caller)
{
    struct agent_link *agent = caller->agent;
    const bool was_reachable = agent && agent->reachable;
    detach(caller);
    if (was_reachable) {
        remote_finishes_forgo(agent);
        caller->agents->options.events.reachable(agent->data, false);
    }
}

static bool hear_hello(struct agent_connection *caller, const void *message, struct error *error)
{
    const Wire__AgentHello *hello = message;
    struct agents *agents = caller->agents;
    if (hello->version != AGENT_PROTOCOL_VERSION)
        return error_set(error, ERROR_DENIED, "the agent and the daemon are of different versions");
    if (!agents->recovered)
        return error_set(error, ERROR_UNAVAILABLE, "the daemon is starting");
    const struct agent_allocation *allocation =
        map_get(&agents->allocations, MAP_ID(hello->allocation));
    if (!allocation ||
        !agent_port_admits(&agents->port, allocation->id, allocation->uid, hello->token))
        return error_set(error, ERROR_DENIED,
                         "the credential is wrong, or its allocation has ended");
    struct agent_offer offer = {hello->allocation, hello->memory,   hello->cpus,
                                hello->gpus,       allocation->uid, {0}};
    agent_text(offer.node, sizeof offer.node, hello->node);
    if (!offer.cpus || MAX(offer.cpus, offer.gpus) > CPU_LIMIT ||
        !text_is_printable(offer.node, strlen(offer.node)))
        return error_set(error, ERROR_DENIED, "the agent's offer makes no sense");
    if (!agents_has_room(agents, &offer, hello->instance, error))
        return false;
    connection_authenticate(caller->connection);
    struct agent_link *agent =
        allocation->dismissed ? NULL : agent_link_join(agents, &offer, hello->instance);
    if (!agent) {
        agents_send_away(caller);
    } else if (agent->caller) {
        /* It has given up on a connection whose end we never saw. It will call once more. */
        error_format(error, ERROR_UNAVAILABLE, "its earlier connection was still open");
        connection_refuse(agent->caller->connection, error);
        return false;
    } else {
        agent->caller = caller;
        caller->agent = agent;
    }
    return true;
}

static void check_jobs(struct agent_link *agent, const Wire__AgentInventory *inventory)
{
    const struct agents_options *options = &agent->agents->options;
    map_fini(&agent->jobs);
    for (size_t i = 0; i < inventory->n_jobs; i++) {
        const uint64_t job = inventory->jobs[i];
        if (!options->events.job_is_unfinished(options->context, job)) {
            remote_finish_tell(agent, job);
            continue;
        }
        struct map_entry *entry = mem_must(map_insert(&agent->jobs, MAP_ID(job)));
        entry->number = 1; /* it may have some */
    }
}

static bool hear_inventory(struct agent_connection *caller, const void *message,
                           struct error *error)
{
    (void)error;
    const Wire__AgentInventory *inventory = message;
    struct agent_link *agent = caller->agent;
    agent->reachable = true;
    for (size_t i = 0; i < inventory->n_tickets; i++) {
        struct remote_attempt *attempt = map_get(&agent->attempts, MAP_ID(inventory->tickets[i]));
        if (!attempt) {
            Wire__AgentOrder drop = WIRE__AGENT_ORDER__INIT;
            drop.ticket = inventory->tickets[i];
            agent_link_send(agent, WIRE__AGENT_VERB__VERB_AGENT_DROP, &drop);
        } else if (!attempt->listed) {
            attempt->listed = true;
            remote_attempt_resume(attempt);
        }
    }
    check_jobs(agent, inventory);
    remote_attempts_evict(agent, "it never reached its node");
    if (caller->agent)
        caller->agents->options.events.reachable(agent->data, true);
    return true;
}

static bool hear_report(struct agent_connection *caller, const void *message, struct error *error)
{
    const Wire__AgentReport *report = message;
    struct remote_attempt *attempt = map_get(&caller->agent->attempts, MAP_ID(report->ticket));
    return (attempt && remote_attempt_hear(attempt, report)) ||
           error_set(error, ERROR_PROTOCOL, "a report that wasn't asked for");
}

static bool hear_finished(struct agent_connection *caller, const void *message, struct error *error)
{
    (void)error;
    remote_finish_hear(caller->agent, message);
    return true;
}

enum connection_stage {
    STRANGER,
    GREETED,
    READY
};

static const struct {
    Wire__AgentVerb verb;
    enum connection_stage stage;
    const ProtobufCMessageDescriptor *type;
    bool (*hear)(struct agent_connection *caller, const void *message, struct error *error);
} notices[] = {
    {WIRE__AGENT_VERB__VERB_AGENT_REPORT, READY, &wire__agent_report__descriptor, hear_report},
    {WIRE__AGENT_VERB__VERB_AGENT_FINISHED, READY, &wire__agent_job__descriptor, hear_finished},
    {WIRE__AGENT_VERB__VERB_AGENT_HELLO, STRANGER, &wire__agent_hello__descriptor, hear_hello},
    {WIRE__AGENT_VERB__VERB_AGENT_INVENTORY, GREETED, &wire__agent_inventory__descriptor,
     hear_inventory},
};

static bool hear(struct agent_connection *caller, struct frame_header frame, const uint8_t *body,
                 struct error *error)
{
    const enum connection_stage stage = !caller->agent             ? STRANGER
                                        : caller->agent->reachable ? READY
                                                                   : GREETED;
    for (size_t i = 0; i < COUNT_OF(notices); i++) {
        if (notices[i].verb != frame.verb || notices[i].stage != stage)
            continue;
        arena_reset(&caller->agents->scratch);
        const void *message =
            frame_unpack(notices[i].type, body, frame.length, &caller->agents->scratch, error);
        return message && notices[i].hear(caller, message, error);
    }
    return error_set(error, ERROR_PROTOCOL, "this port is for agents, and verb %u is out of turn",
                     frame.verb);
}

static void on_frame(void *data, struct frame_header frame, const uint8_t *body,
                     const int *descriptors)
{
    (void)descriptors;
    struct agent_connection *caller = data;
    struct error error;
    if (!hear(caller, frame, body, &error))
        connection_refuse(caller->connection, &error);
}

static void *on_opened(void *context, struct connection *connection)
{
    struct agent_connection *caller = mem_new(struct agent_connection);
    *caller = (struct agent_connection){.agents = context, .connection = connection};
    return caller;
}

static bool on_large_frame(void *data, size_t length, struct error *error)
{
    (void)data;
    return length <= FRAME_LIMIT ||
           error_set(error, ERROR_LIMIT, "no agent sends so large a frame");
}

static void on_drained(void *data)
{
    (void)data; /* what is queued for an agent is bounded by its slots */
}

static void on_closed(void *data)
{
    struct agent_connection *caller = data;
    if (caller->agent && caller->agent->attempts.count)
        log_warning("lost the connection to the agent on %s; its commands carry on",
                    caller->agent->offer.node);
    lose(caller);
    free(caller);
}

const struct server_events agents_server_events = {.opened = on_opened,
                                                   .expect = on_large_frame,
                                                   .frame = on_frame,
                                                   .drained = on_drained,
                                                   .closed = on_closed};
