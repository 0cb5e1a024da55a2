#include "proto/frame.h"

#include "base/macros.h"
#include "base/units.h"

/* Unpacking turns two bytes into a whole struct, and copies a submessage again each time that it
 * is repeated. Honest messages stay within this factor, which applies in full only to the first
 * few megabytes: anything larger is mostly plain bytes. */
enum {
    EXPANSION = 128,
    BULK_EXPANSION = 4,
    EXPANDING_BYTES = 2 << 20,
    BASE_BUDGET = 16 << 10
};

bool frame_measure(struct frame_header *frame, const ProtobufCMessage *message, size_t limit,
                   struct error *error)
{
    const size_t length = message ? protobuf_c_message_get_packed_size(message) : 0;
    frame->length = (uint32_t)length;
    return length <= limit ||
           error_set(error, ERROR_LIMIT, "a message of %s is past the limit of %s (max-frame)",
                     units_size(length).text, units_size(limit).text);
}

bool frame_append(struct buffer *out, struct frame_header frame, const ProtobufCMessage *message,
                  size_t limit, struct error *error)
{
    if (!frame_measure(&frame, message, limit, error))
        return false;
    const size_t length = frame.length;
    char *room = buffer_reserve(out, FRAME_HEADER_SIZE + length);
    if (!room) {
        out->failed = false;
        return error_no_memory(error);
    }
    memcpy(room, &frame, FRAME_HEADER_SIZE);
    if (length)
        protobuf_c_message_pack(message, (uint8_t *)room + FRAME_HEADER_SIZE);
    buffer_commit(out, FRAME_HEADER_SIZE + length);
    return true;
}

struct allowance {
    struct arena *arena;
    size_t left;
    bool exceeded;
    bool no_memory;
};

static void *allocate(void *data, size_t size)
{
    struct allowance *allowance = data;
    if (size > allowance->left) {
        allowance->exceeded = true;
        return NULL;
    }
    allowance->left -= size;
    void *memory = arena_alloc(allowance->arena, size);
    allowance->no_memory |= !memory;
    return memory;
}

static void keep(void *data, void *memory)
{
    (void)data;
    (void)memory;
}

void *frame_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *body, size_t length,
                   struct arena *arena, struct error *error)
{
    struct allowance allowance = {
        .arena = arena,
        .left = BASE_BUDGET + EXPANSION * MIN(length, EXPANDING_BYTES) + BULK_EXPANSION * length,
    };
    ProtobufCAllocator allocator = {allocate, keep, &allowance};
    void *message = protobuf_c_message_unpack(type, &allocator, length, body);
    if (message)
        return message;
    if (allowance.no_memory)
        (void)error_no_memory(error);
    else if (allowance.exceeded)
        error_format(error, ERROR_LIMIT, "a %s message has too many parts", type->short_name);
    else
        error_format(error, ERROR_PROTOCOL, "a %s message is malformed", type->short_name);
    return NULL;
}
