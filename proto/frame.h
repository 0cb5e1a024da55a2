/* The framing that both ends share: a fixed header, then one protobuf message of the verb's type.
 * Nothing here has state of its own, so any thread may call it. See docs/protocol.md. */
#ifndef TASKLOOM_PROTO_FRAME_H
#define TASKLOOM_PROTO_FRAME_H

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/buffer.h"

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

struct frame {
    uint32_t length; /* of the body */
    uint32_t id;     /* the client's name for a request, repeated in its replies */
    uint16_t verb;
    uint8_t flags;
    uint8_t descriptors; /* how many file descriptors travel with it, on a Unix socket */
};

/* Decodes the FRAME_HEADER_SIZE bytes of a header. The result is not checked. */
struct frame frame_decode(const uint8_t *bytes);

/* Appends a header and `message` (NULL for an empty body), filling in the length. Fails, leaving
 * `out` as it was, when memory runs out or the body would exceed `limit`. */
struct error;
bool frame_append(struct buffer *out, struct frame frame, const ProtobufCMessage *message,
                  size_t limit, struct error *error);

/* Unpacks an untrusted body into `arena`, within a budget proportional to its length. */
struct arena;
void *frame_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *body, size_t length,
                   struct arena *arena, struct error *error);

#endif
