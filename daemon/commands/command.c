/* A command's way from the engine's effect to a running process. */
#include "base/clock.h"
#include "base/mem.h"
#include "cluster/slurm/slurm.h"
#include "commands/internal.h"

struct digest command_task_key(struct span path)
{
    struct digest key = {0};
    digest_add(&key, path.data, path.size);
    return key;
}

struct runner_identity command_identity(uint64_t job, uid_t uid, struct span path, uint32_t attempt)
{
    struct runner_identity identity = {.job = job, .attempt = attempt, .uid = uid};
    const struct digest key = command_task_key(path);
    _Static_assert(sizeof key == sizeof identity.task, "a task's key is its path's digest");
    memcpy(identity.task, &key, sizeof key);
    return identity;
}

void attempt_unreserve(struct attempt *attempt)
{
    lend_leave(attempt);
    if (attempt->place && attempt->request.node)
        place_leave(attempt);
    policy_remove(&attempt->request);
}

void attempt_free(struct attempt *attempt)
{
    if (!attempt)
        return;
    attempt_unreserve(attempt);
    list_remove(&attempt->doubt);
    place_forget(attempt);
    policy_job_destroy(attempt->own_share);
    free(attempt->own_demand);
    free(attempt->outcome);
    free(attempt->holders);
    free(attempt);
}

void command_free(struct command *command)
{
    attempt_free(command->attempt);
    fresh_free(command->freshness);
    heap_remove(&command->group->commands->backoffs, &command->backoff);
    list_remove(&command->link);
    list_remove(&command->member);
    value_release(&command->input);
    free(command->refusal);
    free(command);
}

void command_defer(struct command *command)
{
    struct command_group *group = command->group;
    command->phase = PHASE_DUE;
    list_remove(&command->link);
    list_push_back(group->loading ? &group->held : &group->commands->due, &command->link);
    commands_wake(group->commands);
}

void command_try_again(struct command *command)
{
    attempt_free(command->attempt);
    command->attempt = NULL;
    command_defer(command);
}

struct command *command_start(struct command_group *group, const struct effect *effect,
                              struct command_past past, void *task)
{
    struct command *command = mem_new(struct command);
    command->group = group;
    command->effect = effect;
    command->task = task;
    command->attempts = past.attempts;
    command->failures = past.failures;
    command->evictions = past.evictions;
    command->failed = past.failed;
    list_push_back(&group->members, &command->member);
    command_defer(command);
    return command;
}

/* Returns the serial of a new attempt. */
static uint64_t command_begin(struct command *command, const struct command_found *found)
{
    struct command_group *group = command->group;
    command->phase = PHASE_RUNNING;
    command->failed = 0;
    command->attempts = command->attempt->identity.attempt;
    list_push_back(&group->launched, &command->link);
    return group->options.hooks->started(group->options.data, command->task, command->attempts,
                                         found);
}

/* Takes up where an earlier daemon left the command, if one did. */
static bool command_adopt(struct command *command)
{
    struct attempt *attempt = adopt_claim(command);
    if (!attempt)
        return false;
    const bool cancelled = command->cancelled;
    command->attempt = attempt;
    attempt->command = command;
    const struct command_found found = adopt_describe(attempt);
    (void)command_begin(command, &found);
    if (attempt->outcome) {
        command_conclude(command);
        return true;
    }
    if (cancelled)
        runner_attempt_cancel(attempt->handle);
    attempt_output(attempt, attempt->logs);
    return true;
}

bool command_may_be_stray(const struct command *command)
{
    const struct command_group *group = command->group;
    return command->demand && command->settings.site != POLICY_LOCAL &&
           slurm_has_strays(group->commands->slurm, group->options.uid);
}

void command_advance(struct command *command)
{
    struct error error;
    const bool possible = command->demand || command_read_keys(command, &error);
    if (command_adopt(command))
        return;
    if (command->cancelled)
        command_report_cancelled(command);
    else if (adopt_blocks(command))
        list_push_back(&command->group->commands->blocked, &command->link);
    else if (!possible || command->refusal)
        command_fail(command, possible ? command->refusal : error.message);
    else if (command->failed > 0)
        command_resume_backoff(command);
    else if (command_may_be_stray(command))
        list_push_back(&command->group->commands->quarantined, &command->link);
    else if (command->settings.writes && !command->freshness)
        fresh_check(command);
    else
        command_enqueue(command);
}

void command_enqueue(struct command *command)
{
    struct commands *commands = command->group->commands;
    struct attempt *attempt = command->attempt = mem_new(struct attempt);
    attempt->commands = commands;
    attempt->command = command;
    attempt->request.demand = command->demand;
    attempt->request.priority = command->settings.priority;
    attempt->request.path = durations_remaining_path(command);
    attempt->request.site = command->settings.site;
    attempt->request.length = command->settings.length;
    command->phase = PHASE_QUEUED;
    policy_enqueue(command->group->share, &attempt->request);
    commands->queued++;
    if (command->settings.site != POLICY_LOCAL) {
        list_push_back(&commands->away, &command->link);
        if (slurm_next_queue(commands->slurm, command->group->options.uid, NULL))
            slurm_wake(commands->slurm);
    }
}

void command_admit(struct attempt *attempt)
{
    struct command *command = attempt->command;
    attempt->commands->queued--;
    list_remove(&command->link);
    command->phase = PHASE_PREPARING;
    if (command->settings.writes)
        fresh_prepare(command);
    else
        command_launch(command);
}

void command_launch(struct command *command)
{
    const struct command_group *group = command->group;
    const struct config *config = group->commands->config;
    struct attempt *attempt = command->attempt;
    struct agent_link *agent = attempt->place ? place_agent(attempt->place) : NULL;
    if (attempt->place && !agent) {
        command_try_again(command);
        return;
    }
    attempt->identity = command_identity(group->options.job, group->options.uid,
                                         span_of(command->effect->path), command->attempts + 1);
    char note[RUNNER_NOTE_SIZE];
    struct runner_command order = {
        .identity = attempt->identity,
        .environment = group->context.environment,
        .traits = &group->context.traits,
        .timeout_ns = command->settings.timeout,
        .grace_ns = config->grace,
        .output_limit = config->max_output,
        .note = note,
    };
    struct command_line line;
    struct error error;
    if (!command_line_init(&line, command, &error) ||
        !command_line_add_grant(&line, attempt, order.cpus, &error)) {
        command_line_fini(&line);
        command_fail(command, error.message);
        return;
    }
    order.argv = command_strings(&line.argv);
    order.variables = command_strings(&line.variables);
    order.directory = line.directory.data;
    order.input = line.input.data;
    order.input_size = line.input.size;
    attempt->started = clock_now();
    attempt->started_wall = clock_wall();
    attempt->serial = command_begin(command, NULL);
    order.note_size = adopt_write_note(attempt, note);
    attempt->handle = agent ? agents_start(agent, &order, attempt)
                            : runners_start(group->commands->runners, &order, attempt);
    command_line_fini(&line);
    lend_enter(attempt);
    if (command->cancelled) /* by the `started` hook */
        runner_attempt_cancel(attempt->handle);
}

void command_cancel(struct command *command)
{
    struct commands *commands = command->group->commands;
    command->cancelled = true;
    switch (command->phase) {
    case PHASE_DUE:
        command_defer(command);
        return;
    case PHASE_FINISHING:
        return;
    case PHASE_RUNNING:
        if (command->attempt->handle && !command->attempt->outcome)
            runner_attempt_cancel(command->attempt->handle);
        return;
    case PHASE_CHECKING:
    case PHASE_PREPARING:
        if (!fresh_interrupt(command))
            return;
        break;
    case PHASE_QUEUED:
        commands->queued--;
        break;
    case PHASE_BACKOFF:
        heap_remove(&commands->backoffs, &command->backoff);
        break;
    }
    command_try_again(command);
}
