#include "client/lib/reply.h"

#include "base/clock.h"
#include "proto/frame.h"

#include <stdlib.h>

enum {
    MOST_SPARES = 16384,
    LARGEST_SPARE_BUFFER = 256 * 1024,
    /* A request that is cut off this often is probably what brings the daemon down. */
    MOST_LOSSES = 100,
};

static void forget_program(tl_reply *reply)
{
    if (reply->program.graphs.count)
        program_fini(&reply->program);
}

static void forget_decoding(tl_reply *reply)
{
    if (!reply->decoded && !reply->arena.used)
        return;
    arena_reset(&reply->arena);
    buffer_clear(&reply->json);
    reply->decoded = NULL;
    reply->report = NULL;
}

static void forget_body(tl_reply *reply)
{
    forget_decoding(reply);
    buffer_clear(&reply->body);
}

static struct buffer spare_buffer(struct buffer buffer)
{
    if (buffer.capacity > LARGEST_SPARE_BUFFER) {
        buffer_fini(&buffer);
        return (struct buffer){0};
    }
    buffer_clear(&buffer);
    return buffer;
}

static void empty(tl_reply *reply)
{
    if (reply->state)
        reply->kind->destroy_state(reply->state);
    forget_program(reply);
    forget_decoding(reply);
    shared_values_fini(&reply->shared);
    list_remove(&reply->link);
    *reply = (tl_reply){.request = spare_buffer(reply->request),
                        .body = spare_buffer(reply->body),
                        .json = spare_buffer(reply->json),
                        .arena = reply->arena};
}

static void destroy(tl_reply *reply)
{
    empty(reply);
    buffer_fini(&reply->request);
    buffer_fini(&reply->body);
    buffer_fini(&reply->json);
    arena_fini(&reply->arena);
    free(reply);
}

static void recycle_if_unwanted(tl_reply *reply)
{
    if (!reply->released || reply->in_flight || reply->busy)
        return;
    tl_client *client = reply->client;
    if (client->spare_count == MOST_SPARES) {
        destroy(reply);
        return;
    }
    empty(reply);
    list_push_front(&client->spares, &reply->link);
    client->spare_count++;
}

void reply_destroy_all(tl_client *client)
{
    list_each (&client->replies, reply, tl_reply, link)
        destroy(reply);
    list_each (&client->spares, reply, tl_reply, link)
        destroy(reply);
}

tl_reply *reply_create(tl_client *client, const struct request_kind *kind)
{
    if (!client)
        return NULL;
    tl_reply *reply = list_pop_front(&client->spares, tl_reply, link);
    if (reply)
        client->spare_count--;
    else
        reply = calloc(1, sizeof *reply);
    if (!reply)
        return NULL;
    reply->client = client;
    reply->kind = kind;
    list_push_back(&client->replies, &reply->link);
    if (client->scratch.used)
        arena_reset(&client->scratch);
    return reply;
}

tl_reply *reply_fail(tl_reply *reply, const struct error *error)
{
    reply->status = (tl_status)error->code;
    forget_body(reply);
    buffer_append_text(&reply->body, error->message);
    return reply;
}

tl_reply *reply_refuse(tl_client *client, const struct error *error)
{
    static const struct request_kind kind = {.reply = &wire__empty__descriptor};
    tl_reply *reply = reply_create(client, &kind);
    return reply ? reply_fail(reply, error) : NULL;
}

void *reply_decode(tl_reply *reply, struct error *error)
{
    if (reply->decoded)
        return reply->decoded;
    const ProtobufCMessageDescriptor *type =
        reply->kind->reply ? reply->kind->reply : reply_verb(reply)->reply;
    void *message = frame_unpack(type, (const uint8_t *)reply->body.data, reply->body.size,
                                 &reply->arena, error);
    if (message && shared_fill_in(&reply->shared, message, error))
        reply->decoded = message;
    return reply->decoded;
}

void *reply_saved_request(tl_reply *reply, struct error *error)
{
    arena_reset(&reply->client->scratch);
    return frame_unpack(reply->request_type, (const uint8_t *)reply->request.data,
                        reply->request.size, &reply->client->scratch, error);
}

static void on_link_reply(void *data, const struct link_reply *part);

static bool transmit(tl_reply *reply, const void *request, const struct program *program,
                     struct error *error)
{
    if (!reply->keeps_body)
        forget_body(reply);
    const struct link_request outgoing = {.verb = (uint16_t)reply->kind->verb,
                                          .message = request,
                                          .program = program,
                                          .descriptors = reply->shared.sent.items,
                                          .descriptor_count = reply->shared.sent.count,
                                          .callback = on_link_reply,
                                          .data = reply};
    reply->in_flight = link_send(reply->client->link, &outgoing, error);
    return reply->in_flight != 0;
}

bool reply_save(tl_reply *reply, const void *message, struct error *error)
{
    const ProtobufCMessage *request = message;
    buffer_clear(&reply->request);
    reply->request_type = request ? request->descriptor : &wire__empty__descriptor;
    if (request) {
        char *room = buffer_reserve(&reply->request, protobuf_c_message_get_packed_size(request));
        if (!room)
            return error_no_memory(error);
        buffer_commit(&reply->request, protobuf_c_message_pack(request, (uint8_t *)room));
    }
    return true;
}

static bool is_resendable(const tl_reply *reply)
{
    return reply_verb(reply)->resend != RESEND_NEVER && !reply->kind->sent_once;
}

bool reply_send(tl_reply *reply, const void *request, const struct program *program,
                struct error *error)
{
    const bool is_needed_again = is_resendable(reply) || reply->kind->proceed;
    if (is_needed_again && (!reply_save(reply, request, error) ||
                            (program && !program_copy(&reply->program, program, error))))
        return false;
    return transmit(reply, request, program, error);
}

tl_reply *reply_request(tl_client *client, const struct request_kind *kind, const void *request)
{
    struct error error;
    tl_reply *reply = reply_create(client, kind);
    return !reply || reply_send(reply, request, NULL, &error) ? reply : reply_fail(reply, &error);
}

static bool may_resend(tl_reply *reply)
{
    return is_resendable(reply) && !reply->abandoned &&
           (reply_verb(reply)->waits || ++reply->losses < MOST_LOSSES);
}

static bool resend(tl_reply *reply, struct error *error)
{
    const struct program *program = reply->program.graphs.count ? &reply->program : NULL;
    void *request = reply_saved_request(reply, error);
    return request && (!reply->kind->resume || reply->kind->resume(reply, request, error)) &&
           transmit(reply, request, program, error);
}

static bool take_part(tl_reply *reply, const struct link_reply *part, struct error *error)
{
    const struct request_kind *kind = reply->kind;
    /* Protobuf reads messages that stand end to end as one, with their lists joined. */
    if (reply_verb(reply)->replies == REPLIES_UPDATES)
        forget_body(reply);
    else
        forget_decoding(reply);
    if (!buffer_append(&reply->body, part->body, part->length))
        return error_no_memory(error);
    if (part->descriptor_count &&
        !shared_receive(&reply->shared, part->descriptors, part->descriptor_count, error))
        return false;
    if (kind->receive && !reply->released && !kind->receive(reply, error))
        return false;
    if (part->more)
        return true;
    forget_program(reply);
    return !kind->proceed || kind->proceed(reply, error);
}

static void advance(tl_reply *reply, const struct link_reply *part)
{
    if (!part->more)
        reply->in_flight = 0;
    if (reply->status != TL_OK)
        return;
    struct error error;
    if (part->error && !(part->lost && may_resend(reply))) {
        reply_fail(reply, part->error);
    } else if (!(part->error ? resend(reply, &error) : take_part(reply, part, &error))) {
        reply_fail(reply, &error);
        tl_abandon(reply);
    }
}

static void enter_callbacks(tl_reply *reply)
{
    reply->busy = true;
    reply->client->callbacks++;
}

static void leave_callbacks(tl_reply *reply)
{
    reply->busy = false;
    reply->client->callbacks--;
    recycle_if_unwanted(reply);
}

static void on_link_reply(void *data, const struct link_reply *part)
{
    tl_reply *reply = data;
    if (reply->client->closing)
        return;
    enter_callbacks(reply);
    advance(reply, part);
    const bool is_update =
        part->more && reply_verb(reply)->replies == REPLIES_UPDATES && reply->status == TL_OK;
    if (reply->callback && (is_update || !reply->in_flight))
        reply->callback(reply, reply->context);
    leave_callbacks(reply);
}

void tl_notify(tl_reply *reply, tl_callback *callback, void *context)
{
    if (!reply) {
        if (callback)
            callback(NULL, context);
        return;
    }
    reply->callback = callback;
    reply->context = context;
    if (callback && !reply->in_flight && !reply->busy) {
        enter_callbacks(reply);
        callback(reply, context);
        leave_callbacks(reply);
    }
}

bool tl_done(const tl_reply *reply)
{
    return !reply || !reply->in_flight;
}

bool tl_ready(tl_reply *reply, double seconds)
{
    if (tl_done(reply))
        return true;
    tl_client *client = reply->client;
    if (client->callbacks)
        return false;
    int64_t left = client_nanoseconds(seconds);
    const uint64_t deadline = left > 0 ? clock_now() + (uint64_t)left : 0;
    for (;;) {
        link_pump(client->link, left);
        if (!reply->in_flight || left == 0)
            return !reply->in_flight;
        if (left > 0) {
            const uint64_t now = clock_now();
            left = now < deadline ? (int64_t)(deadline - now) : 0;
        }
    }
}

void tl_abandon(tl_reply *reply)
{
    if (!reply || !reply->in_flight || reply->abandoned || !reply_verb(reply)->waits)
        return;
    reply->abandoned = true;
    link_abandon(reply->client->link, reply->in_flight);
}

void tl_release(tl_reply *reply)
{
    if (!reply)
        return;
    tl_abandon(reply);
    reply->released = true;
    reply->callback = NULL;
    recycle_if_unwanted(reply);
}
