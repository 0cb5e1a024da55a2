/* Decides whether a command with `writes` is up to date, by comparing it with its last success.
 *
 * A command has one struct freshness, which goes through these steps, one at a time:
 *
 *   fresh_check()    once, before the command is queued
 *   fresh_prepare()  before each attempt, once it is admitted
 *   fresh_record()   after an attempt has exited with 0; an adopted attempt has only this step
 *
 * Each step ends in its hook, which never runs before the call has returned or after files_stop().
 * Loop thread only. Files are read by a process with the user's rights. */
#ifndef TASKLOOM_FILES_FRESH_H
#define TASKLOOM_FILES_FRESH_H

#include "base/hash.h"
#include "logs/logs.h"

struct files;
struct freshness;

/* `data` is what fresh_create() was given. All but `notice` may destroy the freshness. */
struct fresh_hooks {
    /* `output` is the last success's, copied to the job; or NULL if the command must run. */
    void (*checked)(void *data, const struct runner_log *output);
    /* Keep `inputs` for fresh_record(). It is zero if some input could not be read. */
    void (*prepared)(void *data, struct digest inputs);
    /* With an error the attempt has failed after all, as when it did not write a file. */
    void (*recorded)(void *data, const struct error *error);
    void (*notice)(void *data, const char *text);
};

/* The pointers must outlive the files. */
struct files_options {
    const struct config *config;
    struct store *store;
    struct runners *runners;
    struct logs *logs;
    const struct fresh_hooks *hooks;
    size_t cores; /* of this machine, which bound the checks that run at once */
};

/* Blocks. */
struct files *files_create(const struct files_options *options, struct error *error);
void files_stop(struct files *files);
/* After every freshness. NULL is fine. */
void files_destroy(struct files *files);

/* A command with its values filled in. Only `task` must outlast fresh_create(). */
struct fresh_command {
    uint64_t job;
    uid_t uid;
    const char *task; /* its path, for messages */
    const char *directory;
    const char *script; /* the shell string, or NULL */
    const char *search; /* its PATH, or NULL */
    struct runner_strings argv, variables, reads, writes;
    struct span input; /* no data for /dev/null */
};

struct freshness *fresh_create(struct files *files, const struct fresh_command *command,
                               void *data);
/* Between steps, or after files_stop() once the loop has run dry. NULL is fine. */
void fresh_destroy(struct freshness *freshness);

/* If `forced`, the answer is that it must run. */
void fresh_check(struct freshness *freshness, bool forced);
/* Drops the last success, and fingerprints the inputs: an edit made from now on is a change. */
void fresh_prepare(struct freshness *freshness);
/* `output` must last until the hook. */
void fresh_record(struct freshness *freshness, struct digest inputs,
                  const struct runner_log output[RUNNER_STREAMS]);
/* Gives up a check or a preparation. If that can't be done at once it returns false, and the
 * step's hook still comes. */
bool fresh_interrupt(struct freshness *freshness);

#endif
