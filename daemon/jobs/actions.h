/* How the shell carries out what a job's state machine asks for. */
#ifndef TASKLOOM_JOBS_ACTIONS_H
#define TASKLOOM_JOBS_ACTIONS_H

#include "commands/commands.h"
#include "jobs/job.h"

extern const struct machine_actions job_actions;

/* What the commands of a job tell it. Their `data` is the job. */
extern const struct command_hooks job_command_hooks;

#endif
