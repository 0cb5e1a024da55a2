/* A queue of bytes on their way to or from a socket. A zeroed buffer is empty. One thread only. */
#ifndef TASKLOOM_PROTO_BUFFER_H
#define TASKLOOM_PROTO_BUFFER_H

#include <stddef.h>
#include <stdint.h>

struct buffer {
    uint8_t *data;
    size_t start, end, capacity; /* the queued bytes are data[start..end) */
};

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Makes room for at least `size` bytes at data + end, or returns NULL. The caller writes there and
 * advances `end`. The queued bytes may move. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t size);

/* Drops bytes from the front. A large buffer that empties gives its memory back. */
void buffer_consume(struct buffer *buffer, size_t size);

void buffer_fini(struct buffer *buffer);

#endif
