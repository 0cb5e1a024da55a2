/* The daemon's connections: who is calling, and what they say. */
#include "cluster/remote/internal.h"

#include <openssl/crypto.h>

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

static bool hear_hello(struct agent_connection *caller, const Wire__AgentHello *hello,
                       struct error *error)
{
    struct agents *agents = caller->agents;
    if (hello->version != AGENT_PROTOCOL_VERSION)
        return error_set(error, ERROR_DENIED, "the agent and the daemon are of different versions");
    if (!agents->recovered)
        return error_set(error, ERROR_UNAVAILABLE, "the daemon is starting");
    const struct agent_allocation *allocation =
        map_get(&agents->allocations, MAP_ID(hello->allocation));
    if (!allocation || hello->token.len != AGENT_TOKEN_LENGTH ||
        CRYPTO_memcmp(hello->token.data, agents_credential(agents, allocation).token,
                      AGENT_TOKEN_LENGTH) != 0)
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

/* Any job that it lists may have background processes there. */
static void check_jobs(struct agent_link *agent, const Wire__AgentInventory *inventory)
{
    const struct agents_options *options = &agent->agents->options;
    map_fini(&agent->jobs);
    for (size_t i = 0; i < inventory->n_jobs; i++) {
        const uint64_t job = inventory->jobs[i];
        if (options->events.job_is_unfinished(options->context, job))
            ((struct map_entry *)mem_must(map_insert(&agent->jobs, MAP_ID(job))))->number = 1;
        else
            remote_finish_tell(agent, job);
    }
}

static void hear_inventory(struct agent_connection *caller, const Wire__AgentInventory *inventory)
{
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
}

/* What an agent may say next: its hello, then its inventory, then anything else. */
static const ProtobufCMessageDescriptor *expected_type(const struct agent_link *agent,
                                                       uint16_t verb)
{
    if (!agent)
        return verb == WIRE__AGENT_VERB__VERB_AGENT_HELLO ? &wire__agent_hello__descriptor : NULL;
    if (!agent->reachable)
        return verb == WIRE__AGENT_VERB__VERB_AGENT_INVENTORY ? &wire__agent_inventory__descriptor
                                                              : NULL;
    if (verb == WIRE__AGENT_VERB__VERB_AGENT_REPORT)
        return &wire__agent_report__descriptor;
    return verb == WIRE__AGENT_VERB__VERB_AGENT_FINISHED ? &wire__agent_job__descriptor : NULL;
}

static bool hear(struct agent_connection *caller, struct frame_header frame, const uint8_t *body,
                 struct error *error)
{
    const ProtobufCMessageDescriptor *type = expected_type(caller->agent, frame.verb);
    if (!type)
        return error_set(error, ERROR_PROTOCOL,
                         "this port is for agents, and verb %u is out of turn", frame.verb);
    arena_reset(&caller->agents->scratch);
    const void *message = frame_unpack(type, body, frame.length, &caller->agents->scratch, error);
    if (!message)
        return false;
    if (frame.verb == WIRE__AGENT_VERB__VERB_AGENT_HELLO)
        return hear_hello(caller, message, error);
    if (frame.verb == WIRE__AGENT_VERB__VERB_AGENT_INVENTORY)
        hear_inventory(caller, message);
    else if (frame.verb == WIRE__AGENT_VERB__VERB_AGENT_FINISHED)
        remote_finish_hear(caller->agent, message);
    else if (!remote_attempt_hear(caller->agent, message))
        return error_set(error, ERROR_PROTOCOL, "a report that wasn't asked for");
    return true;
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
    struct agent_link *agent = caller->agent;
    if (agent && agent->attempts.count)
        log_warning("lost the connection to the agent on %s; its commands carry on",
                    agent->offer.node);
    const bool was_reachable = agent && agent->reachable;
    detach(caller);
    free(caller);
    if (was_reachable) {
        remote_finishes_forgo(agent);
        agent->agents->options.events.reachable(agent->data, false); /* this may end the agent */
    }
}

const struct server_events agents_server_events = {.opened = on_opened,
                                                   .expect = on_large_frame,
                                                   .frame = on_frame,
                                                   .drained = on_drained,
                                                   .closed = on_closed};
