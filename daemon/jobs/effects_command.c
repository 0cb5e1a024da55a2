/* Hands a job's commands to the command layer, and records what it tells of their attempts. */
#include "base/mem.h"
#include "jobs/control.h"
#include "jobs/effects.h"
#include "jobs/events.h"
#include "jobs/lifecycle.h"
#include "jobs/sync.h"
#include "jobs/usage.h"

void task_start_command(struct task *task)
{
    const struct result *result = results_find(&task->job->results, task->effect->path);
    struct command_past past = {0};
    if (result)
        past = (struct command_past){result->attempts, result->failures, result->evictions, 0};
    if (result && result->ran && result->state == WIRE__TASK_STATE__TASK_READY)
        past.failed = result->started + result->seconds;
    task->command = command_start(task->job->group, task->effect, past, task);
}

static uint64_t on_command_started(void *data, void *handle, uint32_t attempt,
                                   const struct command_found *found)
{
    (void)found;
    struct job *job = data;
    struct task *task = handle;
    Record__Result record = task_begin_record(task, WIRE__TASK_STATE__TASK_RUNNING);
    record.attempt = attempt;
    job_write_result(job, &record, NULL, STORE_LAZY, NULL, NULL);
    job->has_started = true;
    job_update_state(job);
    events_task_changed(job, record.path, record.state, attempt);
    effect_started(task->effect);
    return attempt;
}

struct receipt {
    struct jobs *jobs;
    struct command_ticket *ticket;
};

static void on_outcome_stored(void *data, const struct error *error)
{
    struct receipt *receipt = data;
    if (!error && !receipt->jobs->stopping)
        commands_recorded(receipt->jobs->commands, receipt->ticket);
    free(receipt);
}

/* The engine goes on before this is on disk: until then the runner's spool has the outcome. */
static void record_outcome(struct task *task, const struct command_outcome *outcome)
{
    struct job *job = task->job;
    Record__Result record =
        task_begin_record(task, outcome->final ? outcome->state : WIRE__TASK_STATE__TASK_READY);
    record.n_values = outcome->value.type != VALUE_NONE;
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
    struct receipt *receipt = mem_new(struct receipt);
    *receipt = (struct receipt){job->jobs, outcome->ticket};
    job_write_result(job, &record, &outcome->value, STORE_LAZY, on_outcome_stored, receipt);
}

static void hold_to_quota(struct job *job)
{
    struct error error;
    if (!usage_check_bytes(job, 0, &error))
        control_abort(job, error.message, true);
}

static void on_command_ended(void *data, void *handle, const struct command_outcome *outcome)
{
    struct job *job = data;
    struct task *task = handle;
    record_outcome(task, outcome);
    events_task_changed(job, task->effect->path, outcome->state, outcome->attempt);
    if (outcome->timed_out || outcome->state == WIRE__TASK_STATE__TASK_CANCELLED)
        control_cancel_children(job, task->effect->path);
    if (outcome->state == WIRE__TASK_STATE__TASK_SUCCEEDED)
        sync_note_success(job);
    if (outcome->final) {
        task_count_cached(task, outcome->cached);
        task_complete(task, &(struct effect_result){
                                .state = (enum task_state)outcome->state,
                                .message = outcome->message,
                                .values = &outcome->value,
                                .value_count = outcome->value.type != VALUE_NONE,
                            });
    }
    if (outcome->log_bytes)
        hold_to_quota(job);
}

static void on_command_wrote(void *job, uint64_t bytes, bool running)
{
    usage_add_bytes(job, bytes);
    if (running)
        hold_to_quota(job);
}

static void on_command_evicted(void *job, void *task, uint32_t attempt, uint64_t log_bytes)
{
    Record__Result record = task_begin_record(task, WIRE__TASK_STATE__TASK_READY);
    record.attempt = attempt;
    record.log_bytes = log_bytes;
    job_write_result(job, &record, NULL, STORE_LAZY, NULL, NULL);
    events_task_changed(job, record.path, record.state, attempt);
}

static void on_notice(void *data, const char *text)
{
    job_notice(data, text);
}

const struct command_hooks effects_command_hooks = {
    .started = on_command_started,
    .ended = on_command_ended,
    .wrote = on_command_wrote,
    .evicted = on_command_evicted,
    .notice = on_notice,
    .closed = job_on_commands_closed,
};
