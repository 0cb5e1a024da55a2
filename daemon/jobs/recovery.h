/* Takes up the jobs that an earlier daemon left unfinished. */
#ifndef TASKLOOM_JOBS_RECOVERY_H
#define TASKLOOM_JOBS_RECOVERY_H

#include "jobs/job.h"

/* Puts the store's unfinished jobs in JOB_STORED. Blocks. */
bool recovery_find_unfinished(struct jobs *jobs, struct error *error);
/* Starts to resume them, the oldest first. A kernel that has crashed a daemon will fail. */
void recovery_begin(struct jobs *jobs);

/* Resumes a job in JOB_STORED without waiting for its turn. */
void recovery_resume(struct job *job);

#endif
