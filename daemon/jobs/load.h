/* Reads a job's records back into memory, for recovery and for `retry`. */
#ifndef TASKLOOM_JOBS_LOAD_H
#define TASKLOOM_JOBS_LOAD_H

#include "jobs/job.h"

/* What the job itself does not keep. */
struct job_loaded {
    const Wire__RunOptions *options;
    const ProtobufCBinaryData *directory; /* or NULL */
    struct value *params;
    uint64_t bytes; /* that its records and logs take */
};

/* `loaded` lasts for the call, and is NULL on an error. */
typedef void job_loaded_fn(void *data, const struct job_loaded *loaded, const struct error *error);

/* Fills in the parts, controls and results of a job in JOB_LOADING or JOB_REOPENING, and its
 * context if it has one. `loaded` is called once, and never before this returns. */
void job_load(struct job *job, job_loaded_fn *loaded, void *data);

/* Appends a control record to a job in JOB_STORED or JOB_LOADING, which will read it in its turn.
 */
void load_append(struct job *job, const Record__Control *control);

/* Makes a job in memory from its row, with nothing loaded yet. */
struct job *job_from_row(struct jobs *jobs, const struct history_job *row,
                         const Record__Summary *summary, enum job_phase phase);

#endif
