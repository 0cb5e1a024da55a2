/* Fills one reply of a log stream from disk. A batch belongs to one thread at a time. */
#ifndef TASKLOOM_LOGS_BATCH_H
#define TASKLOOM_LOGS_BATCH_H

#include "base/buffer.h"
#include "base/vec.h"
#include "logs.pb-c.h"
#include "runner/shared/log.h"

/* One attempt's output, and how much of it has been sent. */
struct log_piece {
    struct runner_log logs[RUNNER_STREAMS];
    struct runner_log_cursor cursors[RUNNER_STREAMS];
    uint64_t sequence; /* of its entry in the index; 0 while the attempt runs */
    size_t path_size;
    /* These two together are its key. */
    uint32_t attempt;
    char path[];
};

/* Zero it and set `folder`. */
struct log_batch {
    const char *folder;
    VEC(struct log_piece *) pieces; /* to send. It owns those that have a sequence */
    size_t done;                    /* how many of them have been read whole */
    struct error damage;            /* the first that was met; the rest is still read */

    Wire__LogsReply reply; /* valid until the next read or clear */
    VEC(Wire__LogChunk) chunks;
    VEC(Wire__LogChunk *) pointers;
    struct buffer bytes;
};

/* Blocks. */
void log_batch_read(struct log_batch *batch);
/* Drops the pieces. */
void log_batch_clear(struct log_batch *batch);
void log_batch_fini(struct log_batch *batch);

#endif
