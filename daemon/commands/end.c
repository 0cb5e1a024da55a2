/* From the end of an attempt to its outcome, and to the next attempt if there is one. */
#include "base/clock.h"
#include "base/mem.h"
#include "commands/internal.h"
#include "logs/logs.h"
#include "store/store.h"

/* Doubling stops here, unless `retry_delay` is longer to begin with. */
#define LONGEST_BACKOFF (300 * SECOND)
/* How often a command is run again, at no cost to its `retries`, because its allocation ended. */
#define MOST_EVICTIONS 5

static uint64_t backoff_delay(const struct command *command)
{
    uint64_t delay = command->settings.retry_delay;
    for (uint32_t failure = 1; failure < command->failures && delay && delay < LONGEST_BACKOFF;
         failure++)
        delay = MIN(delay * 2, LONGEST_BACKOFF);
    return delay;
}

void command_resume_backoff(struct command *command)
{
    const double delay = (double)backoff_delay(command);
    const double passed = (double)clock_wall() - command->failed * (double)SECOND;
    command->failed = 0;
    commands_back_off(command, passed < delay ? (uint64_t)(delay - MAX(passed, 0.0)) : 0);
}

static void describe_attempt(const struct attempt *attempt, struct command_outcome *outcome)
{
    const struct runner_outcome *end = attempt->outcome;
    outcome->ran = true;
    outcome->node = attempt->place ? attempt->place->name : "";
    outcome->timed_out = end->end == RUNNER_TIMED_OUT;
    outcome->left_background = end->background > 0;
    outcome->exit_code = end->exit_code;
    outcome->signal = end->signal;
    outcome->started = (double)end->started_unix_ns / 1e9;
    outcome->seconds = (double)end->duration_ns / 1e9;
    outcome->max_rss = end->max_rss;
    outcome->ticket = (struct command_ticket *)attempt->handle;
}

static void tell_growth(const struct command *command)
{
    const struct command_group_options *options = &command->group->options;
    struct attempt *attempt = command->attempt;
    const uint64_t before = attempt->told_bytes;
    attempt->told_bytes = MAX(output_size(attempt->logs), before);
    if (attempt->told_bytes > before)
        options->hooks->wrote(options->data, attempt->told_bytes - before,
                              attempt->handle && !attempt->outcome);
}

static void report(struct command *command, Wire__TaskState state, const char *message,
                   struct value value)
{
    struct command_group *group = command->group;
    struct attempt *attempt = command->attempt;
    struct command_outcome outcome = {
        .state = state,
        .attempt = command->attempts,
        .exit_code = -1,
        .message = message,
        .node = "",
        .value = value,
    };
    if (attempt && attempt->handle)
        describe_attempt(attempt, &outcome);
    outcome.cached = !outcome.ran && state == WIRE__TASK_STATE__TASK_SUCCEEDED;
    outcome.final = state != WIRE__TASK_STATE__TASK_FAILED || !outcome.ran || command->cancelled ||
                    ++command->failures > command->settings.retries;
    if (attempt && (outcome.ran || outcome.cached)) {
        outcome.log_bytes = output_size(attempt->logs);
        tell_growth(command);
        logs_index_append(command);
    }
    logs_changed(group->commands, group->options.job, LOG_ATTEMPT_ENDED);
    list_remove(&command->link);
    command->phase = PHASE_FINISHING;
    command->attempt = NULL;
    /* Its slot is free, whatever the hook does; its message must outlast the hook. */
    if (attempt) {
        attempt_unreserve(attempt);
        list_remove(&attempt->doubt);
    }
    group->options.hooks->ended(group->options.data, command->task, &outcome);
    attempt_free(attempt);
    commands_wake(group->commands);
    if (outcome.final)
        command_free(command);
    else
        commands_back_off(command, command->cancelled ? 0 : backoff_delay(command));
}

void command_fail(struct command *command, const char *message)
{
    report(command, WIRE__TASK_STATE__TASK_FAILED, message, (struct value){0});
}

void command_report_cancelled(struct command *command)
{
    report(command, WIRE__TASK_STATE__TASK_CANCELLED, "cancelled", (struct value){0});
}

static void value_loaded(void *data, struct value value, const struct error *error)
{
    if (error)
        command_fail(data, error->message);
    else
        report(data, WIRE__TASK_STATE__TASK_SUCCEEDED, "", value);
}

void command_succeed(struct command *command)
{
    command->phase = PHASE_FINISHING;
    if (command->effect->wants_value)
        output_load(command->group->commands, &command->attempt->logs[RUNNER_STDOUT], 1,
                    value_loaded, command);
    else
        report(command, WIRE__TASK_STATE__TASK_SUCCEEDED, "", (struct value){0});
}

struct pending_release {
    struct commands *commands;
    struct command_ticket *ticket;
};

static void release_when_stored(void *data, const struct error *error)
{
    struct pending_release *pending = data;
    if (!error)
        commands_recorded(pending->commands, pending->ticket);
    free(pending);
}

/* An attempt that the machine's end cut short is no failure of the command's. */
static void run_again(struct command *command)
{
    tell_growth(command);
    logs_index_append(command);
    struct pending_release *pending = mem_new(struct pending_release);
    *pending = (struct pending_release){command->group->commands,
                                        (struct command_ticket *)command->attempt->handle};
    store_barrier(pending->commands->store, release_when_stored, pending);
    command_try_again(command);
}

void command_evict(struct command *command)
{
    const struct command_group_options *options = &command->group->options;
    if (command->cancelled) {
        command_report_cancelled(command);
    } else if (++command->evictions <= MOST_EVICTIONS) {
        options->hooks->evicted(options->data, command->task, command->attempts,
                                output_size(command->attempt->logs));
        run_again(command);
    } else {
        command_fail(command, "its allocations keep ending under it; give it a \"cost\", or its "
                              "queue a longer --time");
    }
}

void command_conclude(struct command *command)
{
    const struct runner_outcome *outcome = command->attempt->outcome;
    command->phase = PHASE_FINISHING;
    if (outcome->background)
        place_hold_for_job(command);
    if (runner_succeeded(outcome)) {
        durations_learn(command, outcome->duration_ns);
        if (command->settings.writes)
            fresh_record(command);
        else
            command_succeed(command);
    } else if (outcome->end == RUNNER_REBOOTED) {
        run_again(command);
    } else if (outcome->end == RUNNER_EVICTED) {
        command_evict(command);
    } else if (outcome->end == RUNNER_CANCELLED) {
        command_report_cancelled(command);
    } else if (!place_doubts(command)) {
        command_fail(command, outcome->message);
    }
}

void attempt_ended(void *data, const struct runner_outcome *outcome)
{
    struct attempt *attempt = data;
    struct commands *commands = attempt->commands;
    if (commands->stopped)
        return;
    attempt->outcome = mem_copy(outcome, sizeof *outcome);
    memcpy(attempt->logs, outcome->logs, sizeof attempt->logs);
    attempt_unreserve(attempt);
    commands_wake(commands);
    if (attempt->command)
        command_conclude(attempt->command);
    else
        adopt_orphan_ended(attempt);
}

void attempt_output(void *data, const struct runner_log logs[RUNNER_STREAMS])
{
    struct attempt *attempt = data;
    memmove(attempt->logs, logs, sizeof attempt->logs);
    logs_changed(attempt->commands, attempt->identity.job, LOG_GREW);
    if (attempt->command && !attempt->commands->stopped)
        tell_growth(attempt->command);
}

void attempt_held(void *data, const char *holders)
{
    struct attempt *attempt = data;
    free(attempt->holders);
    attempt->holders = mem_text(holders);
    if (!attempt->command || attempt->commands->stopped)
        return;
    const struct command_group_options *options = &attempt->command->group->options;
    char *text = mem_printf("%s has exited, but its output is kept open by %s",
                            attempt->command->effect->path, holders);
    options->hooks->notice(options->data, text);
    free(text);
}
