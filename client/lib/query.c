/* Requests by name, whose arguments and answers are JSON. */
#include "base/text.h"
#include "client/lib/json.h"
#include "client/lib/reply.h"
#include "proto/admin.pb-c.h"
#include "proto/calls.pb-c.h"
#include "proto/queues.pb-c.h"
#include "proto/state.pb-c.h"

struct query {
    const char *name;
    const ProtobufCMessageDescriptor *request;
    struct request_kind kind;
};

#define QUERY(name, number, asks, answers, ...) \
    { \
        name, &wire__##asks##__descriptor, \
        { \
            .verb = WIRE__##number, .reply = &wire__##answers##__descriptor, __VA_ARGS__ \
        } \
    }
#define SAFE_TWICE .resends = true
#define ONLY_ONCE .resends = false

static const struct query queries[] = {
    QUERY("ping", VERB__VERB_PING, empty, empty, SAFE_TWICE),
    QUERY("list", JOBS_VERB__VERB_LIST, list_request, list_reply, SAFE_TWICE),
    QUERY("show", JOBS_VERB__VERB_SHOW, show_request, job_report, SAFE_TWICE),
    QUERY("why", JOBS_VERB__VERB_WHY, why_request, why_reply, SAFE_TWICE),
    QUERY("events", JOBS_VERB__VERB_EVENTS, events_request, events_reply, SAFE_TWICE, .lasts = true,
          .updates = true),
    QUERY("registered", CALL_VERB__VERB_REGISTERED, empty, registered_list, SAFE_TWICE),
    QUERY("unregister", CALL_VERB__VERB_UNREGISTER, graph_name, empty, ONLY_ONCE),
    QUERY("var_list", STATE_VERB__VERB_VARIABLE_LIST, empty, variable_list, SAFE_TWICE),
    QUERY("var_remove", STATE_VERB__VERB_VARIABLE_REMOVE, state_name, empty, ONLY_ONCE),
    QUERY("channel_close", STATE_VERB__VERB_CHANNEL_CLOSE, state_name, empty, SAFE_TWICE,
          .lasts = true),
    QUERY("channel_reopen", STATE_VERB__VERB_CHANNEL_REOPEN, state_name, empty, SAFE_TWICE),
    QUERY("status", ADMIN_VERB__VERB_STATUS, empty, status, SAFE_TWICE),
    QUERY("stop", ADMIN_VERB__VERB_STOP, stop, stopping, ONLY_ONCE),
    QUERY("drain", ADMIN_VERB__VERB_DRAIN, drain, draining, SAFE_TWICE, .lasts = true),
    QUERY("reload", ADMIN_VERB__VERB_RELOAD, empty, reloaded, ONLY_ONCE),
    QUERY("token_create", ADMIN_VERB__VERB_TOKEN_CREATE, token_create, connection_file, ONLY_ONCE),
    QUERY("token_list", ADMIN_VERB__VERB_TOKEN_LIST, empty, token_list, SAFE_TWICE),
    QUERY("token_revoke", ADMIN_VERB__VERB_TOKEN_REVOKE, token_revoke, empty, ONLY_ONCE),
    QUERY("queue_add", QUEUES_VERB__VERB_QUEUE_ADD, queue_add, empty, SAFE_TWICE),
    QUERY("queue_list", QUEUES_VERB__VERB_QUEUE_LIST, empty, queue_list, SAFE_TWICE),
    QUERY("queue_remove", QUEUES_VERB__VERB_QUEUE_REMOVE, queue_remove, empty, SAFE_TWICE,
          .lasts = true),
};

/* A request that has a place for this process's directory and environment gets them. */
static bool add_context(tl_client *client, ProtobufCMessage *request, struct error *error)
{
    const ProtobufCMessageDescriptor *type = request->descriptor;
    for (unsigned i = 0; i < type->n_fields; i++) {
        void *place = (char *)request + type->fields[i].offset;
        if (type->fields[i].descriptor == &wire__context__descriptor)
            return client_context(client, &(const tl_options){0}, place, error);
    }
    return true;
}

static tl_reply *ask(tl_client *client, const struct query *query, const char *arguments)
{
    tl_reply *reply = reply_create(client, &query->kind);
    if (!reply)
        return NULL;
    struct error error;
    void *request = json_read_message(query->request, arguments, &client->scratch, &error);
    return request && add_context(client, request, &error) &&
                   reply_send(reply, request, NULL, &error)
               ? reply
               : reply_fail(reply, &error);
}

tl_reply *tl_query(tl_client *client, const char *name, const char *arguments)
{
    struct nearest nearest = {.wrong = name ? name : ""};
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        if (strcmp(queries[i].name, nearest.wrong) == 0)
            return ask(client, &queries[i], arguments);
    }
    for (size_t i = 0; i < COUNT_OF(queries); i++)
        nearest_offer(&nearest, queries[i].name);
    struct error error;
    error_format(&error, ERROR_INVALID, "there is no query \"%s\"%s", nearest.wrong,
                 nearest_hint(&nearest));
    return reply_refuse(client, &error);
}
