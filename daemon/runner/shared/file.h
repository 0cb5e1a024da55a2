/* What a file helper is asked about a file, and what it answers. */
#ifndef TASKLOOM_RUNNER_SHARED_FILE_H
#define TASKLOOM_RUNNER_SHARED_FILE_H

#include <stdint.h>

enum {
    RUNNER_DIGEST_SIZE = 32,
    RUNNER_STAMP_SIZE = 16
};

/* A file's content, or a folder's with all that is in it. Plain data, for the store. */
struct runner_fingerprint {
    uint8_t digest[RUNNER_DIGEST_SIZE]; /* compare this */
    /*
     * Sums up inode, size and times, and lets a later request skip the reading. It is zeros for a
     * file changed so recently that another edit could leave the same times.
     */
    uint8_t stamp[RUNNER_STAMP_SIZE];
    /* A plain file's ctime, if any write from now on is sure to change that; else 0. */
    uint64_t changed_ns;
    int64_t error; /* an errno, such as ENOENT; if not 0, the rest is zeros */
};

struct runner_file {
    const char *path;                /* absolute, or relative to the request's directory */
    const char *search;              /* for a program, the command's PATH; else NULL */
    struct runner_fingerprint known; /* from an earlier request, or zeros */
};

#endif
