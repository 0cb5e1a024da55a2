/* What the requests about jobs share. */
#ifndef TASKLOOM_CLIENT_LIB_JOBS_H
#define TASKLOOM_CLIENT_LIB_JOBS_H

#include "client/lib/reply.h"

/* Refuses 0, which tl_id() gives after a failure and the wire would take for the last job. */
bool job_is_named(tl_job job, struct error *error);

/* Sends a request about a job, after job_is_named(). */
tl_reply *job_request(tl_client *client, const struct request_kind *kind, tl_job job,
                      const void *request);

/* Makes the reply a wait for this job. */
bool job_wait(tl_reply *reply, tl_job job, bool updates, struct error *error);

#endif
