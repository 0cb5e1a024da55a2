/* What each user's jobs add up to, and the quotas on that. */
#ifndef TASKLOOM_JOBS_USAGE_H
#define TASKLOOM_JOBS_USAGE_H

#include "jobs/job.h"

/* It stays where it is. */
struct jobs_usage *usage_of(struct jobs *jobs, uid_t uid);

/* Sets the job's state, and counts it there. */
void usage_set_state(struct job *job, Wire__JobState state);
void usage_set_tasks(struct job *job, uint64_t tasks);
void usage_add_bytes(struct job *job, uint64_t bytes);
void usage_free_bytes(struct job *job, uint64_t bytes);

/* Refuses this many more tasks, of a job, a call or futures, if they would pass the user's quota.
 */
bool usage_has_room_for_tasks(const struct config *config, const struct jobs_usage *usage,
                              uint64_t tasks, struct error *error);

/* These refuse this many more if they would pass the quota of the job's owner. */
bool usage_check_tasks(const struct job *job, uint64_t tasks, struct error *error);
bool usage_check_bytes(const struct job *job, uint64_t bytes, struct error *error);
bool usage_check_memory(const struct job *job, uint64_t bytes, struct error *error);

/* What a job holds in memory until it ends, given its parameters and context, which may be NULL. */
uint64_t usage_footprint(const struct job *job, const struct value *params,
                         const Wire__Context *context);
void usage_add_memory(struct job *job, uint64_t bytes);
/* Gives back what only a live job holds. */
void usage_release(struct job *job);

struct meter usage_meter(struct jobs *jobs);

#endif
