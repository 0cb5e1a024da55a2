/* Steering a job: cancel, pause, resume, step and close, and the daemon's own control records. */
#ifndef TASKLOOM_JOBS_CONTROL_H
#define TASKLOOM_JOBS_CONTROL_H

#include "jobs/job.h"

/* Changes the job's controls and results as the record says. It touches no run. */
void control_apply(struct job *job, const Record__Control *control, struct span payload);

/* Applies a record that has no payload, and writes it insistently. */
void control_record(struct job *job, const Record__Control *control, store_done_fn *done,
                    void *data);

/* Makes a run that has just started obey the controls that were read back. */
void control_restore(struct job *job, bool recovered);
/* The replay has reached a result. */
void control_replayed(struct job *job, struct result *result);

/* Whether new effects have to wait. */
bool control_holds(const struct job *job);

/* A job that it was submitted after has succeeded. The last of those releases it. */
void control_note_success(struct job *job, uint64_t earlier);

/* Cancels a job in any phase, unless that has been done. `reason` is copied, and may be NULL. */
void control_abort(struct job *job, const char *reason, bool fails);
/* Cancels the nested jobs that the command at `path` submitted, or with "" all of them. */
void control_cancel_children(struct job *job, const char *path);

/* Whether a request with this key has been carried out. */
bool control_knows_key(const struct job *job, ProtobufCBinaryData key);
void control_note_key(struct job *job, ProtobufCBinaryData key);

#endif
