#include "proto/stream_loans.h"

#include "base/io.h"
#include "base/macros.h"

#include <errno.h>
#include <fcntl.h>

struct lending {
    ProtobufCBuffer sink;
    struct stream *stream;
    struct stream_values values;
};

static bool add_loan(struct stream *stream, struct value value, struct span bytes, int memfd)
{
    const uint64_t position = stream->written + stream_unwritten(stream);
    if (!vec_push(&stream->loans, (struct stream_loan){value, bytes, position, memfd}))
        return false;
    (void)value_retain(value);
    stream->lent += memfd < 0 ? bytes.size : 0;
    return true;
}

static void append_or_borrow(ProtobufCBuffer *sink, size_t size, const uint8_t *data)
{
    const struct lending *lending = container_of(sink, struct lending, sink);
    const struct span bytes = {(const char *)data, size};
    for (size_t i = 0; size >= STREAM_PIECE && i < lending->values.count; i++) {
        const struct value value = lending->values.items[i].value;
        if (value.as.box->data == data && add_loan(lending->stream, value, bytes, -1))
            return;
    }
    buffer_append(&lending->stream->out, data, size);
}

static bool add_fillings(struct stream *stream, struct stream_values values, struct error *error)
{
    for (size_t i = 0; i < values.count; i++) {
        const struct stream_value *item = &values.items[i];
        if (item->memfd < 0)
            continue;
        const struct span bytes = {item->value.as.box->data, item->value.as.box->size};
        int memfd = fcntl(item->memfd, F_DUPFD_CLOEXEC, 0);
        if (memfd < 0)
            return error_system(error, errno, "cannot pass a descriptor");
        if (!add_loan(stream, item->value, bytes, memfd)) {
            io_close(&memfd);
            return error_no_memory(error);
        }
    }
    return true;
}

bool loans_append_frame(struct stream *stream, struct frame_header frame,
                        const ProtobufCMessage *message, struct stream_values values, size_t limit,
                        struct error *error)
{
    const size_t queued = stream->out.size, loans = stream->loans.count;
    if (frame_measure(&frame, message, limit, error) && add_fillings(stream, values, error)) {
        struct lending lending = {{append_or_borrow}, stream, values};
        buffer_append(&stream->out, &frame, FRAME_HEADER_SIZE);
        protobuf_c_message_pack_to_buffer(message, &lending.sink);
        if (!stream->out.failed || error_no_memory(error))
            return true;
    }
    stream->out.failed = false;
    buffer_truncate(&stream->out, queued);
    loans_drop(stream, loans);
    return false;
}

static void end_loan(struct stream *stream, struct stream_loan *loan)
{
    stream->lent -= loan->memfd < 0 ? loan->rest.size : 0;
    io_close(&loan->memfd);
    value_release(&loan->value);
}

bool loans_advance(struct stream *stream, size_t size)
{
    struct stream_loan *loan = stream->loans.items;
    loan->rest = (struct span){loan->rest.data + size, loan->rest.size - size};
    if (loan->memfd < 0) {
        loan->position += size;
        stream->lent -= size;
    }
    if (loan->rest.size)
        return true;
    if (loan->memfd >= 0 && !io_seal(loan->memfd))
        return false;
    end_loan(stream, loan);
    memmove(loan, loan + 1, --stream->loans.count * sizeof *loan);
    return true;
}

void loans_drop(struct stream *stream, size_t kept)
{
    while (stream->loans.count > kept)
        end_loan(stream, &stream->loans.items[--stream->loans.count]);
}
