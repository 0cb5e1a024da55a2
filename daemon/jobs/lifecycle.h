/* A job's run, from its making to its end. */
#ifndef TASKLOOM_JOBS_LIFECYCLE_H
#define TASKLOOM_JOBS_LIFECYCLE_H

#include "jobs/job.h"

/* Refuses a new job or retry while the daemon drains, unless it is nested. */
bool jobs_check_accepting(const struct jobs *jobs, bool nested, struct error *error);

/* Makes the run of a job that has its parts, controls and results. Nothing starts. */
bool job_prepare(struct job *job, const Wire__RunOptions *wire, const struct value *params,
                 struct error *error);

/* Starts a prepared job. `recovered` says that it was running under an earlier daemon. A call may
 * be gone when this returns. */
void job_start(struct job *job, bool recovered);

/* A submission or retry of `bytes` is on disk: queues the job, and starts it unless the daemon is
 * stopping. */
void job_accept(struct job *job, uint64_t bytes);

/* Its run has ended: stops what is left of its processes, and records the end. */
void job_finish(struct job *job);

/* The `closed` hook of its commands. */
void job_on_commands_closed(void *data);

/* Ends a job that could not be started, as failed. */
void job_fail(struct job *job, const struct error *error);

/* Stops waiting for the jobs that it was submitted after. */
void job_drop_prerequisites(struct job *job);

#endif
