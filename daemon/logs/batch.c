#include "logs/stream.h"

#include "base/macros.h"
#include "base/mem.h"
#include "base/units.h"

#define BATCH_BYTES (256 * KIB)

static Wire__LogChunk *add_chunk(struct log_batch *batch, struct log_piece *piece, size_t stream)
{
    Wire__LogChunk chunk = WIRE__LOG_CHUNK__INIT;
    chunk.task = (ProtobufCBinaryData){piece->path_size, (uint8_t *)piece->path};
    chunk.attempt = piece->attempt;
    chunk.standard_error = stream == RUNNER_STDERR;
    chunk.offset = piece->cursors[stream].position;
    mem_check(vec_push(&batch->chunks, chunk));
    return &vec_last(&batch->chunks);
}

/* False if the batch filled up first. */
static bool read_stream(struct log_batch *batch, struct log_piece *piece, size_t stream)
{
    struct runner_log *log = &piece->logs[stream];
    struct runner_log_cursor *cursor = &piece->cursors[stream];
    while (cursor->position < log->size) {
        if (batch->bytes.size == BATCH_BYTES)
            return false;
        Wire__LogChunk *chunk = add_chunk(batch, piece, stream);
        chunk->data.data = (uint8_t *)batch->bytes.data + batch->bytes.size;
        struct error error;
        const bool whole =
            runner_log_read(batch->folder, log, cursor, chunk->data.data,
                            BATCH_BYTES - batch->bytes.size, &chunk->data.len, &error);
        buffer_commit(&batch->bytes, chunk->data.len);
        if (whole)
            continue;
        log->size = cursor->position;
        if (!batch->damage.code)
            error_format(&batch->damage, ERROR_DAMAGED, "the output of %s is not whole: %s",
                         piece->path, error.message);
    }
    return true;
}

/* Both streams end in the reply whose cursor covers them, so a client that resumes is never sent
 * a stream again that it has seen end. */
static bool read_piece(struct log_batch *batch, struct log_piece *piece)
{
    if (!read_stream(batch, piece, RUNNER_STDOUT) || !read_stream(batch, piece, RUNNER_STDERR))
        return false;
    if (!piece->sequence)
        return true;
    for (size_t stream = 0; stream < RUNNER_STREAMS; stream++) {
        if (piece->cursors[stream].position)
            add_chunk(batch, piece, stream)->end = true;
    }
    batch->reply.cursor = piece->sequence;
    return true;
}

void log_batch_read(struct log_batch *batch)
{
    const uint64_t cursor = batch->reply.cursor;
    wire__logs_reply__init(&batch->reply);
    batch->reply.cursor = cursor;
    batch->chunks.count = batch->pointers.count = 0;
    buffer_clear(&batch->bytes);
    mem_must(buffer_reserve(&batch->bytes, BATCH_BYTES));
    while (batch->done < batch->pieces.count && read_piece(batch, batch->pieces.items[batch->done]))
        batch->done++;
    vec_each (&batch->chunks, chunk)
        mem_check(vec_push(&batch->pointers, chunk));
    batch->reply.chunks = batch->pointers.items;
    batch->reply.n_chunks = batch->pointers.count;
}

void log_batch_clear(struct log_batch *batch)
{
    vec_each (&batch->pieces, piece) {
        if ((*piece)->sequence)
            free(*piece);
    }
    batch->pieces.count = batch->done = 0;
}

void log_batch_fini(struct log_batch *batch)
{
    log_batch_clear(batch);
    vec_fini(&batch->pieces);
    vec_fini(&batch->chunks);
    vec_fini(&batch->pointers);
    buffer_fini(&batch->bytes);
}
