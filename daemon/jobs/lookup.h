/* Finding a job, in memory or on disk. Every request that names a job comes through here, and so
 * through the one ownership check. */
#ifndef TASKLOOM_JOBS_LOOKUP_H
#define TASKLOOM_JOBS_LOOKUP_H

#include "jobs/job.h"
#include "jobs/reports/snapshot.h"

/* Valid during the callback. It is either unfinished or finished. */
struct found_job {
    uint64_t id;
    uid_t owner;
    struct job *live;               /* it has a run */
    const struct history_job *row;  /* otherwise */
    const Record__Summary *summary; /* likewise */
};

enum lookup_purpose {
    LOOKUP_TO_READ,
    LOOKUP_TO_CHANGE, /* waits until the job is neither ending nor being added to */
};

/* `found` is NULL if the request has been refused. */
typedef void job_found_fn(void *data, struct request *request, const struct found_job *found);

/* `callback` is called once, perhaps before this returns. */
void job_lookup(struct jobs *jobs, struct request *request, uint64_t id,
                enum lookup_purpose purpose, job_found_fn *callback, void *data);

/* Finds a job in order to change it, unless a request with this key has done so before. That one's
 * answer is then given again, whatever has become of the job since, and `found` is NULL. */
void job_lookup_once(struct jobs *jobs, struct request *request, uint64_t id,
                     ProtobufCBinaryData key, job_found_fn *callback, void *data);

/* Takes the snapshot of a job that was found, or loads it: see snapshot_load(). */
void job_get_snapshot(struct jobs *jobs, const struct found_job *found, unsigned content,
                      snapshot_fn *loaded, void *data);

/* Wakes the waiter when the job has next moved on, and hurries its loading. */
void job_park(struct job *job, struct job_waiter *waiter);

/* `end` has the job's outcome, and is NULL on an error. */
typedef void job_ended_fn(void *data, const struct snapshot *end, const struct error *error);

/* Waits for a job of `owner`'s to have ended. `ended` is called at most once, and never before this
 * returns. Destroy the result at any time, also from there. */
struct job_await *job_await(struct jobs *jobs, uint64_t id, uid_t owner, job_ended_fn *ended,
                            void *data);
void job_await_destroy(struct job_await *await);

#endif
