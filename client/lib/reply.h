/* A request's life: sent, sent again after a lost connection, answered, read and recycled.
 *
 * Replies and their buffers are reused, so a steady stream of requests allocates nothing. A body is
 * kept packed, and is decoded only when it is read.
 */
#ifndef TASKLOOM_CLIENT_LIB_REPLY_H
#define TASKLOOM_CLIENT_LIB_REPLY_H

#include "base/buffer.h"
#include "client/lib/client.h"
#include "client/lib/shared.h"
#include "graph/program.h"
#include "proto/verbs.h"

/* What the library does for one kind of request, beyond what its verb's row says. Only `verb` is
 * required. */
struct request_kind {
    enum verb_number verb;
    const ProtobufCMessageDescriptor *reply; /* of the body, if that is not the verb's reply */
    bool sent_once;       /* not sent again after a lost connection, whatever the verb allows */
    bool reports_outcome; /* tl_result() is how the job or the call ended */
    /* Sees the body after each part. */
    bool (*receive)(tl_reply *reply, struct error *error);
    /* Brings the request up to date before it is sent again. */
    bool (*resume)(tl_reply *reply, void *request, struct error *error);
    /* After the last part: may carry on with another request for the same reply. */
    bool (*proceed)(tl_reply *reply, struct error *error);
    void (*destroy_state)(void *state);
};

struct tl_reply {
    struct list link;
    tl_client *client;
    const struct request_kind *kind;
    void *state; /* the kind's own */

    uint32_t in_flight; /* the link's id for it; 0 once it is complete */
    unsigned losses;
    bool abandoned;
    bool released;
    bool keeps_body; /* even when it is sent again */
    bool busy;       /* its callback is running, so it can't be recycled yet */
    tl_callback *callback;
    void *context;

    /* The request, for sending again. */
    const ProtobufCMessageDescriptor *request_type;
    struct buffer request;
    struct program program;
    struct shared_values shared;

    struct buffer body;
    tl_job job;       /* known before the body is */
    tl_status status; /* of the request, not of its job. If not TL_OK, `body` is the message */
    /* Made from the body on demand, in the arena. */
    struct arena arena;
    void *decoded;
    tl_report *report;
    struct buffer json;
};

static inline const struct verb_spec *reply_verb(const tl_reply *reply)
{
    return &verb_specs[reply->kind->verb];
}

/* NULL only without a client or without memory. Resets the client's scratch arena. */
tl_reply *reply_create(tl_client *client, const struct request_kind *kind);

/* Sends `request` (a message, or NULL) after `program` (or NULL). Both stay the caller's. */
bool reply_send(tl_reply *reply, const void *request, const struct program *program,
                struct error *error);

/* Replaces what would be sent again. */
bool reply_save(tl_reply *reply, const void *request, struct error *error);

/* Sends the receipt for what a pop or a call has borrowed from channels. Should the connection
 * break after that, it is the receipt that is sent again, as a request of the kind `again`. */
bool reply_confirm(tl_reply *reply, const Wire__Receipt *receipt, const struct request_kind *again,
                   struct error *error);

/* The whole of a request that needs no preparation. */
tl_reply *reply_request(tl_client *client, const struct request_kind *kind, const void *request);

/* Completes a reply that is not in flight with an error, and returns it. */
tl_reply *reply_fail(tl_reply *reply, const struct error *error);

/* A reply that has failed from the start. */
tl_reply *reply_refuse(tl_client *client, const struct error *error);

/* The request as it was last sent, in the client's scratch arena. */
void *reply_saved_request(tl_reply *reply, struct error *error);

/* The body as it is now, as a message of the kind's type. It does not wait. */
void *reply_decode(tl_reply *reply, struct error *error);

void reply_destroy_all(tl_client *client);

#endif
