/* What each user's jobs add up to, and the quotas on that. */
#ifndef TASKLOOM_JOBS_USAGE_H
#define TASKLOOM_JOBS_USAGE_H

#include "jobs/job.h"

/* It stays where it is. */
struct jobs_usage *usage_of(struct jobs *jobs, uid_t uid);

void usage_set_tasks(struct job *job, uint64_t tasks);
void usage_add_bytes(struct job *job, uint64_t bytes);
void usage_free_bytes(struct job *job, uint64_t bytes);

/* These refuse this many more if they would pass the quota of the job's owner. */
bool usage_check_tasks(const struct job *job, uint64_t tasks, struct error *error);
bool usage_check_bytes(const struct job *job, uint64_t bytes, struct error *error);

/* For struct state, whose data is the struct jobs. */
void usage_charge(void *jobs, uid_t owner, int64_t bytes);
bool usage_has_room(void *jobs, uid_t owner, uint64_t bytes, struct error *error);

#endif
