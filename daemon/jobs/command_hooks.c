/* Passes what the command layer tells of a job's attempts on to the job's state machine. */
#include "jobs/actions.h"
#include "jobs/lifecycle.h"
#include "jobs/usage.h"

static uint64_t on_started(void *job, void *task, uint32_t attempt,
                           const struct command_found *found)
{
    (void)job;
    (void)found;
    return task_attempt_started(task, attempt);
}

static void hold_to_quota(struct job *job)
{
    struct error error;
    if (!usage_check_bytes(job, 0, &error))
        job_abort(job, error.message, true);
}

static Record__Result describe(const struct command_outcome *outcome)
{
    Record__Result record = RECORD__RESULT__INIT;
    record.state = outcome->final ? outcome->state : WIRE__TASK_STATE__TASK_READY;
    record.message = wire_text(outcome->message);
    record.attempt = outcome->attempt;
    record.ran = outcome->ran;
    record.cached = outcome->cached;
    record.background = outcome->left_background;
    record.exit_code = outcome->exit_code;
    record.signal = (uint32_t)outcome->signal;
    record.started = outcome->started;
    record.seconds = outcome->seconds;
    record.max_rss = outcome->max_rss;
    record.log_bytes = outcome->log_bytes;
    record.node = wire_text(outcome->node);
    return record;
}

static void on_ended(void *data, void *handle, const struct command_outcome *outcome)
{
    struct job *job = data;
    struct task *task = handle;
    Record__Result record = describe(outcome);
    job_announce_task(job, task->effect->path, outcome->state, outcome->attempt);
    if (outcome->timed_out || outcome->state == WIRE__TASK_STATE__TASK_CANCELLED)
        job_cancel_nested(job, task->effect->path);
    task_attempt_ended(task, &record, outcome->value, outcome->ticket);
    if (job_is_call(job))
        commands_recorded(job->jobs->commands, outcome->ticket);
    if (outcome->log_bytes)
        hold_to_quota(job);
}

static void on_wrote(void *job, uint64_t bytes, bool running)
{
    usage_add_bytes(job, bytes);
    if (running)
        hold_to_quota(job);
}

static void on_evicted(void *job, void *handle, uint32_t attempt, uint64_t log_bytes)
{
    struct task *task = handle;
    Record__Result record = RECORD__RESULT__INIT;
    record.state = WIRE__TASK_STATE__TASK_READY;
    record.attempt = attempt;
    record.log_bytes = log_bytes;
    job_announce_task(job, task->effect->path, record.state, attempt);
    task_attempt_ended(task, &record, (struct value){0}, NULL);
}

static void on_notice(void *job, const char *text)
{
    job_notice(job, text);
}

static void on_closed(void *job)
{
    job_record_end(job);
}

const struct command_hooks job_command_hooks = {
    .started = on_started,
    .ended = on_ended,
    .wrote = on_wrote,
    .evicted = on_evicted,
    .notice = on_notice,
    .closed = on_closed,
};
