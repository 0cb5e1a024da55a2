/* Makes commands' successes safe from a power cut, in the background: syncs the file systems that
 * their jobs work in, and then records how far each job had come. */
#ifndef TASKLOOM_JOBS_SYNC_H
#define TASKLOOM_JOBS_SYNC_H

#include "jobs/job.h"

/* The job has a success whose files may not be on disk yet. */
void sync_note_success(struct job *job);

/* Gives up the syncs that are under way. */
void sync_stop(struct jobs *jobs);

#endif
