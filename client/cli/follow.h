/* Following a job to its end: its output, its progress, Ctrl-C, and how it ended. */
#ifndef TASKLOOM_CLIENT_CLI_FOLLOW_H
#define TASKLOOM_CLIENT_CLI_FOLLOW_H

#include "cli/loop.h"

/* Cancels it at once if the loop was interrupted while the job was being submitted.
 * `only_task` names a task whose unfinished lines are shown at once, or is NULL. */
void follow_job(struct cli_loop *loop, tl_job job, const char *only_task);

/* The same for a job that has ended, but without what its commands wrote. */
void follow_ended_job(struct cli_loop *loop, tl_job job);

#endif
