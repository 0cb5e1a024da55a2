/* Adding tasks to a job. */
#ifndef TASKLOOM_JOBS_ADD_H
#define TASKLOOM_JOBS_ADD_H

#include "jobs/job.h"

/* Notes an addition in the job's controls, so that it is not made a second time. */
void add_apply(struct job *job, const Record__Added *added);

#endif
