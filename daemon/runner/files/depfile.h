/* Reads the Makefile-style files in which compilers list what they have read. No I/O. */
#ifndef TASKLOOM_RUNNER_FILES_DEPFILE_H
#define TASKLOOM_RUNNER_FILES_DEPFILE_H

#include "base/buffer.h"

enum {
    DEPFILE_SIZE_LIMIT = 64 << 20
};

/* Appends the prerequisites of every rule to `paths`, each with a NUL. They may repeat. */
bool depfile_parse(struct span text, struct buffer *paths, struct error *error);

#endif
