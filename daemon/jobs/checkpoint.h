/* Keeps what a loop records bounded: a checkpoint has the values that it carries into a pass, and
 * replaces the results of all earlier passes. */
#ifndef TASKLOOM_JOBS_CHECKPOINT_H
#define TASKLOOM_JOBS_CHECKPOINT_H

#include "jobs/effects.h"

/* These start an EFFECT_RESTORE and an EFFECT_CHECKPOINT. */
void checkpoint_restore(struct task *task);
void checkpoint_take(struct task *task);

/* More of the job's files are on disk: writes the checkpoints that waited for that. */
void checkpoints_flush(struct job *job);
void checkpoints_drop(struct job *job);

#endif
