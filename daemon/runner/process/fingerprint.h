/* Fingerprints of files and folders, taken with the caller's rights. It blocks: a helper calls it.
 */
#ifndef TASKLOOM_RUNNER_PROCESS_FINGERPRINT_H
#define TASKLOOM_RUNNER_PROCESS_FINGERPRINT_H

#include "runner/shared/file.h"

/* `directory` is a descriptor. `now_ns` is the wall clock, which tells how fresh a file is. */
struct runner_fingerprint fingerprint_take(int directory, const struct runner_file *file,
                                           uint64_t now_ns);

#endif
