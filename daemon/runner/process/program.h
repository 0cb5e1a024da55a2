/* Where a command's program may be: the one search order for running it and for hashing it. */
#ifndef TASKLOOM_RUNNER_PROCESS_PROGRAM_H
#define TASKLOOM_RUNNER_PROCESS_PROGRAM_H

#include "base/buffer.h"

/*
 * Appends the paths to try, each with its NUL, and then an empty one. `search` is the command's
 * PATH, or NULL if it has none.
 */
void program_candidates(struct buffer *paths, const char *name, const char *search);

#endif
