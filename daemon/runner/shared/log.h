/*
 * Reads and copies attempts' output. `dir` is runners_log_dir(). These calls touch the disk, and
 * any thread may make them.
 */
#ifndef TASKLOOM_RUNNER_SHARED_LOG_H
#define TASKLOOM_RUNNER_SHARED_LOG_H

#include <limits.h>

#include "base/error.h"
#include "runner/shared/attempt.h"

/* A running checksum (XXH32) that doesn't depend on how the bytes were cut up. Start it zeroed. */
struct checksum {
    uint64_t size; /* bytes added so far */
    uint32_t state[12];
};

void checksum_add(struct checksum *checksum, const void *data, size_t size);
uint32_t checksum_value(const struct checksum *checksum);

/* How far a reader has come. Start with zeros, or set `position` to skip, which skips the check. */
struct runner_log_cursor {
    uint64_t position;
    struct checksum sum;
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

/* Where a job's files and a log's file are. For this folder's own use. */
struct runner_path {
    char text[PATH_MAX];
};

struct runner_path runner_log_folder(const char *dir, uint64_t job);
struct runner_path runner_log_path(const char *dir, uint64_t job, uint64_t file);

/* An even number that no other file has; so is the odd one after it. */
uint64_t runner_log_new_file(void);

/* Opens a log file for writing, and makes it and its folder if need be. -1 on failure. */
int runner_log_create(const char *dir, uint64_t job, uint64_t file, struct error *error);

#endif
