/* The framing that both ends share: a fixed header, then one protobuf message of the verb's type.
 * Nothing here has state of its own, so any thread may call it. See docs/protocol.md. */
#ifndef TASKLOOM_PROTO_FRAME_H
#define TASKLOOM_PROTO_FRAME_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"

#include <protobuf-c/protobuf-c.h>
#include <stdint.h>

enum {
    PROTOCOL_VERSION = 1,
    FRAME_HEADER_SIZE = 12,
    FRAME_MAX_BODY = INT32_MAX, /* protobuf's own limit */
    FRAME_MAX_DESCRIPTORS = 64,
};

enum frame_flag {
    FRAME_MORE = 1 << 0,  /* more replies to this request follow */
    FRAME_ERROR = 1 << 1, /* the body is an Error, and the request is over */
};

/* The header, as it is on the wire. */
struct frame_header {
    uint32_t length; /* of the body */
    uint32_t id;     /* the client's name for a request, repeated in its replies */
    uint16_t verb;
    uint8_t flags;
    uint8_t descriptors; /* how many file descriptors travel with it, on a Unix socket */
};

_Static_assert(sizeof(struct frame_header) == FRAME_HEADER_SIZE, "the header has no padding");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

/* Appends a header and `message` (NULL for an empty body), filling in the length. Fails, leaving
 * `out` as it was, when memory runs out or the body would exceed `limit`. */
bool frame_append(struct buffer *out, struct frame_header frame, const ProtobufCMessage *message,
                  size_t limit, struct error *error);

/* Unpacks an untrusted body into `arena`, within a budget proportional to its length. */
void *frame_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *body, size_t length,
                   struct arena *arena, struct error *error);

/* Sets the frame's length to the message's, or refuses one that is past the limit. */
bool frame_measure(struct frame_header *frame, const ProtobufCMessage *message, size_t limit,
                   struct error *error);

#endif
