/* Successes that release ede041c recorded. */
#ifndef TASKLOOM_RUNNER_FILES_OLD_RECORD_H
#define TASKLOOM_RUNNER_FILES_OLD_RECORD_H

#include "runner/files/step.h"

/* Replaces step->last and step->last_entries by what they would be in today's format. Where the old
 * record can't vouch for all that counts today, the new one has a message that says so. */
void old_record_convert(struct file_step *step);

#endif
