#include "proto/stream.h"

#include "base/io.h"
#include "base/macros.h"
#include "proto/descriptors.h"
#include "proto/stream_loans.h"
#include "proto/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_SIZE = 32 << 10,   /* bounds the requests that one peer gets served in a turn */
    LARGE_READ = 256 << 10, /* of a large frame, whose buffer grows only as its bytes come */
    KEPT_BUFFER = 1 << 20,  /* an emptied buffer larger than this is freed */
};

void stream_fini(struct stream *stream)
{
    stream_discard_output(stream);
    mailbox_fini(&stream->mailbox);
    tls_destroy(stream->tls);
    io_close(&stream->fd);
    vec_each (&stream->received, fd)
        io_close(fd);
    vec_fini(&stream->received);
    vec_fini(&stream->attached);
    vec_fini(&stream->loans);
    buffer_fini(&stream->in);
    buffer_fini(&stream->out);
    *stream = (struct stream){.fd = -1};
}

void stream_take_over(struct stream *stream, struct stream *connected)
{
    stream->fd = connected->fd;
    stream->tls = connected->tls;
    stream->read = connected->read;
    stream->written = connected->written;
    vec_each (&stream->attached, descriptor)
        descriptor->position += connected->written;
    connected->fd = -1;
    connected->tls = NULL;
}

static void empty(struct buffer *buffer, size_t *start)
{
    *start = 0;
    if (buffer->capacity > KEPT_BUFFER)
        buffer_fini(buffer);
    else
        buffer_clear(buffer);
}

/* Moves what is left to the front, once that costs no more than consuming the rest did. */
static void compact(struct buffer *buffer, size_t *start)
{
    if (*start && *start >= buffer->size - *start) {
        buffer_consume(buffer, *start);
        *start = 0;
    }
}

static bool collect_descriptors(struct stream *stream, struct descriptors *received)
{
    if (!received->cut &&
        (!received->count || vec_append(&stream->received, received->fds, received->count)))
        return true;
    for (size_t i = 0; i < received->count; i++)
        io_close(&received->fds[i]);
    errno = received->cut ? EMFILE : ENOMEM;
    return false;
}

/* A read drops the descriptors that there is no room for. A peek gives duplicates and leaves all in
 * the socket, so a lossless stream peeks, and then reads the same bytes without descriptors. */
static ssize_t receive(struct stream *stream, void *room, size_t size)
{
    if (stream->tls)
        return tls_read(stream->tls, room, size);
    struct descriptors received;
    struct iovec part = {room, size};
    const ssize_t count = descriptors_receive(stream->fd, &part, 1, &received,
                                              MSG_DONTWAIT | (stream->lossless ? MSG_PEEK : 0));
    if (count > 0 && !collect_descriptors(stream, &received))
        return -1;
    return count > 0 && stream->lossless ? recv(stream->fd, room, (size_t)count, MSG_DONTWAIT)
                                         : count;
}

/* A large frame is read up to the header of the next and no further, so that compact() has few
 * bytes to move afterwards. */
static size_t read_size(const struct stream *stream)
{
    struct frame_header frame;
    if (!stream_header(stream, &frame) || frame.length < READ_SIZE || stream_body(stream, frame))
        return READ_SIZE;
    return MIN(2 * (size_t)FRAME_HEADER_SIZE + frame.length - stream_unread(stream), LARGE_READ);
}

static enum stream_result failure(void)
{
    return errno == EAGAIN || errno == EINTR ? STREAM_BLOCKED : STREAM_CLOSED;
}

bool stream_stop_polling(struct stream *stream)
{
    const size_t size = mailbox_close(&stream->mailbox, &stream->in);
    stream->read += size;
    return size != 0;
}

enum stream_result stream_poll(struct stream *stream)
{
    if (!mailbox_is_mapped(&stream->mailbox))
        return stream_read(stream);
    if (!mailbox_look(&stream->mailbox, stream->read))
        return STREAM_BLOCKED;
    const enum stream_result result = stream_read(stream);
    /* Reading closed the box. Open it before any reply leaves, or the peer's next request would
     * find it closed and go by the socket. */
    (void)mailbox_look(&stream->mailbox, stream->read);
    return result;
}

enum stream_result stream_read(struct stream *stream)
{
    compact(&stream->in, &stream->in_start);
    if (stream_stop_polling(stream) && !stream->in.failed)
        return STREAM_PROGRESS;
    bool progress = false;
    /* Nothing may stay inside the TLS library, where polling the socket would not find it. */
    do {
        const size_t size = read_size(stream);
        const bool whole = !stream->in.failed;
        char *room = buffer_reserve(&stream->in, size);
        if (!room) {
            stream->in.failed = !whole || !stream->lossless;
            errno = ENOMEM;
            return stream->in.failed ? STREAM_CLOSED : STREAM_SHORT;
        }
        const ssize_t count = receive(stream, room, size);
        if (count <= 0 && progress)
            break;
        if (count == 0)
            errno = 0;
        if (count <= 0)
            return stream->lossless && (errno == EMFILE || errno == ENOMEM) ? STREAM_SHORT
                                                                            : failure();
        buffer_commit(&stream->in, (size_t)count);
        stream->read += (size_t)count;
        progress = true;
    } while (stream->tls && tls_has_pending(stream->tls));
    return STREAM_PROGRESS;
}

void stream_consume(struct stream *stream, struct frame_header frame)
{
    if (!stream->frame_taken)
        stream->in_start += FRAME_HEADER_SIZE + (size_t)frame.length;
    stream->frame_taken = false;
    if (stream->in_start == stream->in.size)
        empty(&stream->in, &stream->in_start);
}

bool stream_take_frame(struct stream *stream, struct buffer *taken)
{
    struct frame_header frame = {0};
    struct buffer rest = {0};
    (void)stream_header(stream, &frame);
    const size_t end = stream->in_start + FRAME_HEADER_SIZE + frame.length;
    if (!buffer_append(&rest, stream->in.data + end, stream->in.size - end))
        return false;
    *taken = stream->in;
    stream->in = rest;
    stream->in_start = 0;
    stream->frame_taken = true;
    return true;
}

bool stream_take_descriptors(struct stream *stream, int *fds, size_t count)
{
    if (count > stream->received.count || count > FRAME_MAX_DESCRIPTORS)
        return false;
    if (count) {
        int *items = stream->received.items;
        stream->received.count -= count;
        memcpy(fds, items, count * sizeof *items);
        memmove(items, items + count, stream->received.count * sizeof *items);
    }
    return true;
}

static void detach_from(struct stream *stream, size_t kept)
{
    while (stream->attached.count > kept)
        io_close(&stream->attached.items[--stream->attached.count].fd);
}

bool stream_send(struct stream *stream, struct frame_header frame, const void *message,
                 const int *fds, size_t limit, struct error *error)
{
    const size_t before = stream->attached.count;
    if (!vec_reserve(&stream->attached, frame.descriptors))
        return error_no_memory(error);
    bool ok = true;
    for (size_t i = 0; ok && i < frame.descriptors; i++) {
        const struct stream_descriptor copy = {fcntl(fds[i], F_DUPFD_CLOEXEC, 0),
                                               stream->written + stream_unwritten(stream)};
        ok = copy.fd >= 0 || error_system(error, errno, "cannot pass a descriptor");
        stream->attached.items[stream->attached.count++] = copy;
    }
    if (ok && (stream->offered.count && message
                   ? loans_append_frame(stream, frame, message, stream->offered, limit, error)
                   : frame_append(&stream->out, frame, message, limit, error)))
        return true;
    detach_from(stream, before);
    return false;
}

/* Descriptors ride on the first byte of their frame, and a write stops before the next such. */
static ssize_t send_with_descriptors(struct stream *stream, struct iovec part)
{
    struct stream_descriptor *items = stream->attached.items;
    int fds[FRAME_MAX_DESCRIPTORS];
    size_t count = 0;
    for (; count < stream->attached.count && items[count].position == stream->written; count++)
        fds[count] = items[count].fd;
    if (count < stream->attached.count)
        part.iov_len = MIN(part.iov_len, items[count].position - stream->written);
    const ssize_t sent = descriptors_send(stream->fd, &part, 1, fds, count, MSG_DONTWAIT);
    if (sent > 0) {
        for (size_t i = 0; i < count; i++)
            io_close(&items[i].fd);
        stream->attached.count -= count;
        memmove(items, items + count, stream->attached.count * sizeof *items);
    }
    return sent;
}

static ssize_t transmit(struct stream *stream, char *data, size_t size)
{
    if (stream->tls)
        return tls_write(stream->tls, data, size);
    if (!stream->attached.count && mailbox_post(&stream->mailbox, stream->written, data, size))
        return (ssize_t)size;
    const ssize_t sent = stream->attached.count
                             ? send_with_descriptors(stream, (struct iovec){data, size})
                             : send(stream->fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0)
        mailbox_note_written(&stream->mailbox, stream->written + (size_t)sent);
    return sent;
}

static enum stream_result move_piece(struct stream *stream, const struct stream_loan *loan)
{
    const size_t size = MIN(loan->rest.size, STREAM_PIECE);
    const ssize_t moved = loan->memfd < 0 ? transmit(stream, unconst(loan->rest.data), size)
                                          : write(loan->memfd, loan->rest.data, size);
    if (moved < 0)
        return failure();
    stream->written += loan->memfd < 0 ? (size_t)moved : 0;
    return loans_advance(stream, (size_t)moved) ? STREAM_BLOCKED : STREAM_CLOSED;
}

enum stream_result stream_write(struct stream *stream)
{
    while (stream_unwritten(stream)) {
        const struct stream_loan *loan = stream->loans.count ? stream->loans.items : NULL;
        const size_t size = loan ? loan->position - stream->written : stream_unwritten(stream);
        if (size == 0)
            return move_piece(stream, loan);
        const ssize_t sent = transmit(stream, stream->out.data + stream->out_start, size);
        if (sent < 0) {
            compact(&stream->out, &stream->out_start);
            return failure();
        }
        stream->out_start += (size_t)sent;
        stream->written += (size_t)sent;
    }
    empty(&stream->out, &stream->out_start);
    return STREAM_PROGRESS;
}

void stream_discard_output(struct stream *stream)
{
    detach_from(stream, 0);
    loans_drop(stream, 0);
    empty(&stream->out, &stream->out_start);
}
