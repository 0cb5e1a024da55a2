/* Removing finished jobs: on request, and once they are older than --keep. */
#ifndef TASKLOOM_JOBS_FORGET_H
#define TASKLOOM_JOBS_FORGET_H

#include "jobs/job.h"

/* A job has ended: makes sure that it will expire. */
void expiry_schedule(struct jobs *jobs);

/* Looks for expired jobs soon, whatever was scheduled. */
void expiry_restart(struct jobs *jobs);

/* Its context is the struct jobs. */
request_handler handle_forget;

#endif
