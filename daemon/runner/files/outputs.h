/* A command's outputs, before and after an attempt.
 *
 * Each output's path has an *inventory* in the store, whichever command writes there. It lists the
 * files that attempts have left, with their fingerprints, and while an attempt runs also what was
 * there when it started. A file is only ever moved on the word of an inventory. */
#ifndef TASKLOOM_RUNNER_FILES_OUTPUTS_H
#define TASKLOOM_RUNNER_FILES_OUTPUTS_H

#include "runner/files/step.h"

/* Appends an output's entry to step->record, and its print to step->prints. */
void output_record(struct file_step *step, const struct file_entry *output);
/* Whether it exists, and is what it was. */
bool output_same(const struct fingerprint *now, const struct fingerprint *recorded);

void outputs_make_parents(struct file_step *step);

/* These three append each output's new inventory to step->inventories. */

/* Sets aside what earlier attempts made, and notes what stays. It may refuse the step. */
void outputs_prepare(struct file_step *step, uint64_t since);
/* Takes stock after an attempt. If the step has been refused, what that made is set aside.
 * Otherwise the outputs are recorded, and `*doubt` is set, if it was NULL, should one of them not
 * be fit to rely on. */
void outputs_conclude(struct file_step *step, const char **doubt);
/* Takes the outputs, which have just been recorded, as right. That makes none of them movable. */
void outputs_adopt(struct file_step *step);

/* Refuses the step unless the attempt has written every output, or left it as a success did. */
void outputs_check_written(struct file_step *step);
/* Says in step->remark where they have been set aside, if any has. */
void outputs_tell_aside(struct file_step *step);

/* Takes an inventory's head off. False unless its entries are all that an attempt has written. */
bool inventory_open_listed(struct span *inventory);

#endif
