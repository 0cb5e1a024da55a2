/* One end of a connection: a non-blocking socket, perhaps under TLS, with queues of the frames and
 * descriptors on their way in and out. It never raises SIGPIPE. One thread at a time. */
#ifndef TASKLOOM_PROTO_STREAM_H
#define TASKLOOM_PROTO_STREAM_H

#include "base/text.h"
#include "base/vec.h"
#include "proto/frame.h"
#include "proto/mailbox.h"
#include "value/value.h"

struct tls;

struct stream_descriptor {
    int fd;
    uint64_t position; /* of its frame, in all that has ever been queued */
};

/* Bytes of a large value that are moved in one step. */
enum {
    STREAM_PIECE = 256 << 10
};

/* A boxed value that a frame carries. Either its message points at the value's bytes, or it passes
 * `memfd`, which is still empty and which the stream fills and seals before the frame leaves. */
struct stream_value {
    struct value value;
    int memfd; /* or -1 */
};

struct stream_values {
    const struct stream_value *items;
    size_t count;
};

/* See proto/stream_loans.h. */
struct stream_loan {
    struct value value;
    struct span rest;
    uint64_t position; /* at which the rest is due, in all that has ever been queued */
    int memfd;         /* that takes it, or -1 for the socket */
};

/* Zero it and set `fd`. The stream owns the socket, `tls` and the queued descriptors. */
struct stream {
    int fd;
    struct tls *tls;
    struct mailbox mailbox;
    bool lossless; /* see STREAM_SHORT; it costs a second system call for each read */

    struct buffer in;
    size_t in_start;  /* what is before it has been consumed */
    bool frame_taken; /* see stream_take_frame() */
    uint64_t read;
    VEC(int) received;

    struct buffer out;
    size_t out_start;
    uint64_t written;
    VEC(struct stream_descriptor) attached;
    struct stream_values offered; /* set around a stream_send(), which then does not copy them */
    VEC(struct stream_loan) loans;
    size_t lent; /* of their bytes, those that have yet to go through the socket */
};

enum stream_result {
    STREAM_PROGRESS,
    STREAM_BLOCKED,
    STREAM_CLOSED, /* errno says why; it is 0 when the peer simply closed */
    STREAM_SHORT,  /* a lossless stream lacks descriptors or memory, as errno says. Nothing was
                    * read, so the read may be repeated. Any other stream is closed by that. */
};

/* Leaves it zeroed, with an `fd` of -1. */
void stream_fini(struct stream *stream);

/* Gives a stream that has output but no socket the connection of one whose queues are empty. */
void stream_take_over(struct stream *stream, struct stream *connected);

/* Reads once. This may move the bytes that stream_body() returned. */
enum stream_result stream_read(struct stream *stream);

/* The same for a caller that is polling. With a mailbox it usually makes no system call, and may
 * miss the connection's end. */
enum stream_result stream_poll(struct stream *stream);

/* After stream_poll(), this or stream_read() must come before any wait on the socket. True if more
 * bytes have just arrived. */
bool stream_stop_polling(struct stream *stream);

/* Writes until nothing is left, which is STREAM_PROGRESS. It also stops after each piece of a
 * large value, as if the socket were full. */
enum stream_result stream_write(struct stream *stream);

static inline size_t stream_unread(const struct stream *stream)
{
    return stream->in.size - stream->in_start;
}

static inline size_t stream_unwritten(const struct stream *stream)
{
    return stream->out.size - stream->out_start + stream->lent;
}

/* The next frame's header, unchecked, once it has arrived. */
static inline bool stream_header(const struct stream *stream, struct frame_header *frame)
{
    if (stream_unread(stream) < FRAME_HEADER_SIZE)
        return false;
    memcpy(frame, stream->in.data + stream->in_start, FRAME_HEADER_SIZE);
    return true;
}

/* That frame's body, or NULL until it is whole. */
static inline const uint8_t *stream_body(const struct stream *stream, struct frame_header frame)
{
    if (stream_unread(stream) - FRAME_HEADER_SIZE < frame.length)
        return NULL;
    return (const uint8_t *)stream->in.data + stream->in_start + FRAME_HEADER_SIZE;
}

void stream_consume(struct stream *stream, struct frame_header frame);
/* Hands over the buffer that holds the next frame, which is whole. stream_consume() must still
 * follow. False without memory. */
bool stream_take_frame(struct stream *stream, struct buffer *taken);

/* Hands over the next `count` descriptors that arrived. False if there are fewer. */
bool stream_take_descriptors(struct stream *stream, int *fds, size_t count);

/* Queues a frame, with duplicates of `frame.descriptors` descriptors. A failure queues nothing. */
bool stream_send(struct stream *stream, struct frame_header frame, const void *message,
                 const int *fds, size_t limit, struct error *error);

/* Drops everything that has not been written. */
void stream_discard_output(struct stream *stream);

#endif
