/* A job's forecast of how long its commands take: loaded before the first is queued, and stored
 * when the job ends. */
#ifndef TASKLOOM_COMMANDS_DURATIONS_H
#define TASKLOOM_COMMANDS_DURATIONS_H

#include "commands/command.h"

/* Sets the group's `loading` while it waits for the store. */
void durations_open(struct command_group *group);
/* The length of the longest path from this command to the end of its job. */
uint64_t durations_remaining_path(const struct command *command);
void durations_learn(const struct command *command, uint64_t duration);
/* Stores what was learned, unless the daemon has stopped. */
void durations_close(struct command_group *group);

#endif
