/* What every command of a job starts with, made from what its submitter sent. */
#ifndef TASKLOOM_RUNNER_COMMAND_CONTEXT_H
#define TASKLOOM_RUNNER_COMMAND_CONTEXT_H

#include "jobs.pb-c.h"
#include "runner/shared/attempt.h"

struct command_context {
    struct runner_strings environment;
    char *own_environment; /* when it is not the submitter's as it came */
    char *directory;
    struct runner_traits traits;
};

/* `given` may be NULL, and must outlive the context. */
void command_context_init(struct command_context *context, uid_t uid, const Wire__Context *given);
/* Where commands start, for the caller to free: the given directory, or else the user's home. */
char *command_directory(uid_t uid, const Wire__Context *given);
void command_context_fini(struct command_context *context);

/* The value of the last NAME=VALUE with this name, or NULL. */
const char *command_variable(struct runner_strings strings, const char *name);

#endif
