/* The files that a command depends on or makes, and what was last seen of each. No I/O. */
#ifndef TASKLOOM_FILES_DECLARED_H
#define TASKLOOM_FILES_DECLARED_H

#include "base/buffer.h"
#include "base/vec.h"
#include "files/fresh.h"
#include "runner/shared/file.h"

/* Stored successes depend on the order of `all`, and on what goes into the digests. */
struct declared_files {
    /* Of the directory and the writes: another command with the same replaces this one's success.
     */
    struct digest key;
    struct digest command; /* of all that must match, but for the files' content */
    const char *directory;
    VEC(struct runner_file) all; /* programs, then reads, then writes */
    size_t first_read, first_write;
    struct buffer strings; /* what the pointers above point into */
};

void declared_init(struct declared_files *files, const struct fresh_command *command);
void declared_fini(struct declared_files *files);
/* Keeps the prints of `count` files from `first` on. True if any differs from the known one. */
bool declared_update(struct declared_files *files, size_t first,
                     const struct runner_fingerprint *prints, size_t count);
/* The first of the reads that could not be read, or NULL. That includes a missing file, which is
 * mostly a misspelt name or a pattern. */
const struct runner_file *declared_unreadable(const struct declared_files *files);
/* Of the command, its programs and its reads. Zero if one is unreadable, and may change unseen. */
struct digest declared_inputs(const struct declared_files *files);

#endif
