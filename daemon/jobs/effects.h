/* Answers the effects of a job's run: from its results where it has one, and otherwise by carrying
 * them out and recording what came of it. */
#ifndef TASKLOOM_JOBS_EFFECTS_H
#define TASKLOOM_JOBS_EFFECTS_H

#include "commands/commands.h"
#include "jobs/job.h"

/* An effect in our hands. */
struct task {
    struct list link; /* in the job's `effects` */
    struct job *job;
    struct effect *effect;
    bool held;        /* by a pause: it has not been started */
    bool forestalled; /* cancelled ahead of the engine's word */
    struct command *command;
    /* Other effects that wait set these. `stop` gives up waiting and frees `waiting`; it returns
     * false if it is too late for that, and the task is then completed as usual. */
    bool (*stop)(struct task *task);
    void *waiting;
};

extern const struct command_hooks effects_command_hooks;
void task_start_command(struct task *task);

/* A job's run_handler. */
void effects_handle(struct run_handler *handler, const struct message *message);

/* Starts the effects that were held. */
void effects_release(struct job *job);
/* Cancels the effects that a cancel of the run is about to reach. */
void effects_cancel_held(struct job *job);
/* Frees the tasks of a job that will hear no more of its run. */
void effects_abandon(struct job *job);

/* Records that a kernel failed, so that it fails again without running. */
void job_write_failure(struct job *job, const struct run_failure *failure, uint32_t top);

/* Applies a result with `record->n_values` values, and writes it. */
void job_write_result(struct job *job, Record__Result *record, const struct value *values,
                      enum store_mode mode, store_done_fn *done, void *data);

/* Applies and writes what came of a task's effect, to be replayed from then on. */
void task_record(struct task *task, const struct effect_result *result, enum store_mode mode,
                 store_done_fn *done, void *data);
/* A record with all that the effect itself says. */
Record__Result task_begin_record(const struct task *task, Wire__TaskState state);
/* Notes whether a command that is about to be completed was up to date. */
void task_count_cached(const struct task *task, bool cached);
/* Answers the engine, and frees the task. */
void task_complete(struct task *task, const struct effect_result *result);
/* Both, for a result with at most one value. */
void task_answer(struct task *task, const struct effect_result *result);
/* The same, with a value, NULL for none, or a failure if `error` is set. */
void task_settle(struct task *task, const struct value *value, const struct error *error);

#endif
