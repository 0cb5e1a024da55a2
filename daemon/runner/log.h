/*
 * Reads and copies attempts' output. `dir` is runners_log_dir(). These calls touch the disk, and
 * any thread may make them.
 */
#ifndef TASKLOOM_RUNNER_LOG_H
#define TASKLOOM_RUNNER_LOG_H

#include "base/error.h"
#include "runner/attempt.h"

/* How far a reader has come. Start with zeros, or set `position` to skip, which skips the check. */
struct runner_log_cursor {
    uint64_t position;
    uint64_t summed;
    uint32_t checksum;
};

/*
 * Reads up to `capacity` bytes at the cursor and advances it; the log is read once `position` is
 * log->size. A follower passes the same cursor with each newer `log`.
 *
 * False means that the file is missing, cut short or altered, and `error` says how. The `*size`
 * bytes that could be read are still good to deliver; stop after them. The file is left as it is.
 */
bool runner_log_read(const char *dir, const struct runner_log *log,
                     struct runner_log_cursor *cursor, void *buffer, size_t capacity, size_t *size,
                     struct error *error);

/*
 * Copies a log, checking it, to a file of its own under `job`. That need not be a real job: 0 can
 * keep the output of up-to-date records, which outlive theirs.
 */
bool runner_log_copy(const char *dir, const struct runner_log *log, uint64_t job,
                     struct runner_log *copy, struct error *error);

/* Deletes what runner_log_copy() made. */
void runner_log_remove(const char *dir, const struct runner_log *copy);

#endif
