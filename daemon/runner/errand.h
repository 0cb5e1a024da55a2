/*
 * Work on a user's files, done off the loop by a process with that user's rights.
 *
 * Loop thread only. Arguments are copied. `done` fires once, never from inside a call, unless the
 * errand is abandoned first; the handle dies with either. `error` is NULL if the errand was run.
 */
#ifndef TASKLOOM_RUNNER_ERRAND_H
#define TASKLOOM_RUNNER_ERRAND_H

#include "runner/runners.h"

struct runner_errand;

enum {
    RUNNER_DIGEST_SIZE = 32,
    RUNNER_STAMP_SIZE = 16
};

/* A file's content, or a folder's with all that is in it. Plain data, for the store. */
struct runner_fingerprint {
    uint8_t digest[RUNNER_DIGEST_SIZE]; /* compare this */
    /*
     * Sums up inode, size and times, and lets a later errand skip the reading. It is zeros for a
     * file changed so recently that another edit could leave the same times.
     */
    uint8_t stamp[RUNNER_STAMP_SIZE];
    /* A plain file's ctime, if any write from now on is sure to change that; else 0. */
    uint64_t changed_ns;
    int64_t error; /* an errno, such as ENOENT; if not 0, the rest is zeros */
};

struct runner_file {
    const char *path;                /* absolute, or relative to the errand's directory */
    const char *search;              /* for a program, the command's PATH; else NULL */
    struct runner_fingerprint known; /* from an earlier errand, or zeros */
};

/* `prints` has one entry for each file, in order. */
typedef void runner_hashed_fn(void *data, const struct runner_fingerprint *prints, size_t count,
                              const struct error *error);

struct runner_errand *runners_hash(struct runners *runners, uid_t uid, const char *directory,
                                   const struct runner_file *files, size_t count,
                                   runner_hashed_fn *done, void *data);

typedef void runner_synced_fn(void *data, const struct error *error);

/*
 * Calls syncfs() once for each file system that holds one of these absolute paths (or, if it is
 * gone, its nearest parent), and for the one that holds the logs.
 */
struct runner_errand *runners_sync(struct runners *runners, uid_t uid, const char *const *paths,
                                   size_t count, runner_synced_fn *done, void *data);

void runner_errand_abandon(struct runner_errand *errand);

#endif
