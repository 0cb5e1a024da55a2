/* A large request is decoded on another thread, which also makes values of its large arrays. Its
 * connection is held meanwhile, so requests still reach their handlers in order. */
#include "api/session.h"

#include "api/background.h"
#include "base/mem.h"
#include "proto/values.h"

struct unpacking {
    struct request *request;
    struct buffer bytes;
    struct span body; /* in those */
    const ProtobufCMessage *message;
    struct error error;
};

/* A value that can't be made is left to the handler, which then says what is wrong with it. */
static void make_value(struct request *request, const Wire__Value *wire)
{
    struct request_value made = {.wire = wire};
    if (wire->data.len >= STREAM_PIECE && value_from_message(&made.value, wire, NULL, 0, NULL))
        mem_check(vec_push(&request->received, made));
}

/* NOLINTNEXTLINE(misc-no-recursion): no request's type contains itself. */
static void make_values(struct request *request, const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    const char *base = (const char *)message;
    if (type == &wire__value__descriptor)
        make_value(request, (const Wire__Value *)message);
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        if (field->type != PROTOBUF_C_TYPE_MESSAGE || field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            continue;
        const ProtobufCMessage *const *items = (const void *)(base + field->offset);
        size_t count = *items != NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            items = (const void *)*items;
            count = *(const size_t *)(const void *)(base + field->quantifier_offset);
        }
        for (size_t i = 0; items && i < count; i++)
            make_values(request, items[i]);
    }
}

static void unpack(void *data)
{
    struct unpacking *self = data;
    struct request *request = self->request;
    self->message =
        frame_unpack(verb_specs[request->verb].request, (const uint8_t *)self->body.data,
                     self->body.size, &request->arena, &self->error);
    buffer_fini(&self->bytes);
    if (self->message)
        make_values(request, self->message);
}

static void on_unpacked(void *data)
{
    struct unpacking *self = data;
    struct request *request = self->request;
    if (request->session)
        request->session->barrier = NULL;
    if (!request->session)
        request_refuse(request, ERROR_CANCELLED, "the client has gone");
    else if (self->message)
        request_handle(request, self->message);
    else
        request_fail(request, &self->error);
    free(self);
}

void request_unpack_later(struct request *request, struct span body)
{
    struct unpacking *self = mem_new(struct unpacking);
    *self = (struct unpacking){.request = request, .body = body};
    if (!connection_take_frame(request->session->connection, &self->bytes)) {
        (void)error_no_memory(&self->error);
        on_unpacked(self);
        return;
    }
    request_keep_order(request);
    request_outlived_handler(request);
    background_run(request->api->options.loop, body.size, unpack, on_unpacked, self);
}

bool request_find_value(const struct request *request, const Wire__Value *wire, struct value *value)
{
    vec_each (&request->received, made) {
        if (made->wire == wire) {
            *value = value_retain(made->value);
            return true;
        }
    }
    return false;
}
