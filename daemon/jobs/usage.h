/* Charges what a job holds to its owner's quotas. */
#ifndef TASKLOOM_JOBS_USAGE_H
#define TASKLOOM_JOBS_USAGE_H

#include "jobs/job.h"

/* Sets the job's state, and counts it there. */
void usage_set_state(struct job *job, Wire__JobState state);
void usage_set_tasks(struct job *job, uint64_t tasks);
void usage_add_bytes(struct job *job, uint64_t bytes);
void usage_free_bytes(struct job *job, uint64_t bytes);

/* What a job holds in memory until it ends, given its parameters and context, which may be NULL. */
uint64_t usage_footprint(const struct job *job, const struct value *params,
                         const Wire__Context *context);
void usage_add_memory(struct job *job, uint64_t bytes);
/* Gives back what only a live job holds. */
void usage_release(struct job *job);

#endif
