/* The shell's part in a job's life: what has to be set up for its run, and taken down after it. */
#ifndef TASKLOOM_JOBS_LIFECYCLE_H
#define TASKLOOM_JOBS_LIFECYCLE_H

#include "jobs/job.h"

/* Refuses a new job or retry while the daemon drains, unless it is nested. */
bool jobs_check_accepting(const struct jobs *jobs, bool nested, struct error *error);

/* Makes the run of a job that has its parts, and whose records have been applied. Nothing starts.
 */
bool job_prepare(struct job *job, const Wire__RunOptions *wire, const struct value *params,
                 struct error *error);

/* Readies the job for commands, if it may have any. `recovered` says that it was running under an
 * earlier daemon. */
void job_open_commands(struct job *job, bool recovered);

/* Starts a prepared job whose commands are open. A call may be gone when this returns. */
void job_start(struct job *job);

/* A submission or retry of `bytes` is on disk: queues the job, and starts it unless the daemon is
 * stopping. */
void job_accept(struct job *job, uint64_t bytes);

/* Cancels a job in any phase, unless that has been done. Only a call needs no reason, and
 * for a job that is yet to be accepted it must be a literal. */
void job_abort(struct job *job, const char *reason, bool fails);
/* Cancels the jobs that the command at `path` submitted, or with "" those of any command. */
void job_cancel_nested(struct job *job, const char *path);

/* Ends a job that could not be resumed, as failed. */
void job_fail(struct job *job, const struct error *error);

/* Its run is over: stops what is left of its processes, and then calls job_record_end(). */
void job_close(struct job *job);
void job_record_end(struct job *job);

/* Stops waiting for the jobs that it was submitted after. */
void job_drop_prerequisites(struct job *job);

#endif
