/* Values in messages: inline, or as sealed memfds that travel beside the frame. Any thread. */
#ifndef TASKLOOM_PROTO_VALUES_H
#define TASKLOOM_PROTO_VALUES_H

#include "base/buffer.h"
#include "base/macros.h"
#include "proto/frame.h"
#include "proto/graph.pb-c.h"
#include "value/value.h"

/* The descriptors of one frame. A zeroed one is empty. */
struct enclosures {
    int fds[FRAME_MAX_DESCRIPTORS];
    size_t count;
    uint64_t copied; /* bytes of boxed values that were copied on the way */
};

/* Closes the descriptors. */
void enclosures_fini(struct enclosures *enclosures);

/*
 * The message borrows *value, which must not move meanwhile. A large value is enclosed instead,
 * uncopied if it came in a memfd, unless `enclosures` is NULL or full.
 */
Wire__Value value_to_message(const struct value *value, struct enclosures *enclosures);

/* Checks the value, and maps it if it is in one of the frame's descriptors, which stay the
 * caller's. */
bool value_from_message(struct value *value, const Wire__Value *message, const int *fds,
                        size_t fd_count, struct error *error);

/* These two borrow. */
static inline ProtobufCBinaryData wire_text(const char *text)
{
    return (ProtobufCBinaryData){text ? strlen(text) : 0, unconst(text)};
}

static inline struct span wire_span(ProtobufCBinaryData bytes)
{
    return (struct span){bytes.len ? (const char *)bytes.data : "", bytes.len};
}

#endif
