/* Tells the clients of `events` of changes. With no such client, these cost nothing. */
#ifndef TASKLOOM_JOBS_EVENTS_H
#define TASKLOOM_JOBS_EVENTS_H

#include "jobs/job.h"

void events_job_changed(const struct job *job);
void events_task_changed(const struct job *job, const char *path, Wire__TaskState state,
                         uint32_t attempt);

#endif
