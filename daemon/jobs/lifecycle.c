#include "jobs/lifecycle.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "commands/commands.h"
#include "jobs/control.h"
#include "jobs/effects.h"
#include "jobs/forget.h"
#include "jobs/lookup.h"
#include "jobs/snapshot.h"
#include "jobs/usage.h"

bool jobs_check_accepting(const struct jobs *jobs, bool nested, struct error *error)
{
    return !jobs->draining || nested ||
           error_set(error, ERROR_STATE, "the daemon is draining, and takes no new jobs");
}

static struct run_failure *list_failures(const struct job *job, size_t *count)
{
    VEC(struct run_failure) failures = {0};
    list_each (&job->results.all, result, struct result, link)
        if (result->source == RECORD__SOURCE__FAILURE && result_is_final(result))
            mem_check(
                vec_push(&failures, (struct run_failure){result->path,
                                                         result->message ? result->message : ""}));
    *count = failures.count;
    return failures.items;
}

bool job_prepare(struct job *job, const Wire__RunOptions *wire, const struct value *params,
                 struct error *error)
{
    const struct job_controls *controls = &job->controls;
    /* A paused job that has something to replay runs as far as its records and its running commands
     * go. Its new effects are held back instead. */
    job->replaying = controls->paused && controls->released && !list_empty(&job->results.all);
    struct run_options options = {
        .params = params,
        .data = &job->handler,
        .owner = job->owner,
        .tag = job_is_call(job) ? 0 : job->id,
        .open = controls->open || job->parts.list.count > 1,
        .paused = !job->replaying && (controls->paused || !controls->released),
        .recorded = !job_is_call(job),
    };
    struct arena arena = {0};
    struct run_failure *failures = list_failures(job, &options.failure_count);
    options.failures = failures;
    if (run_options_from_wire(&options, wire, &arena, error))
        job->run = run_create(job->jobs->engine, job->parts.list.items[0].plan, &options, error);
    free(failures);
    arena_fini(&arena);
    return job->run != NULL;
}

void job_drop_prerequisites(struct job *job)
{
    vec_each (&job->prerequisites, await)
        job_await_destroy(*await);
    vec_fini(&job->prerequisites);
}

static void on_prerequisite(void *data, const struct snapshot *end, const struct error *error)
{
    struct job *job = data;
    if (end && end->report.state == WIRE__JOB_STATE__JOB_SUCCEEDED) {
        control_note_success(job, end->report.id);
        return;
    }
    char *reason =
        end ? mem_printf("job %" PRIu64 ", which it waited for, %s", end->report.id,
                         end->report.state == WIRE__JOB_STATE__JOB_FAILED ? "failed"
                                                                          : "was cancelled")
            : mem_printf("cannot wait for an earlier job: %s", error->message);
    control_abort(job, reason, false);
    free(reason);
}

static void await_prerequisites(struct job *job)
{
    vec_each (&job->after, id)
        mem_check(vec_push(&job->prerequisites,
                           job_await(job->jobs, *id, job->owner, on_prerequisite, job)));
}

static void open_group(struct job *job, bool recovered)
{
    const struct command_group_options options = {
        .job = job->id,
        .uid = job->owner,
        .program = job->parts.list.items[0].program,
        .context = job_context(job),
        .retries = job->controls.retries,
        .force = job->controls.force,
        .forced_path = job->controls.from,
        .nested = job->caller.job != 0,
        .recovered = recovered,
        .hooks = &effects_command_hooks,
        .data = job,
    };
    job->group = commands_open(job->jobs->commands, &options);
}

static void add_later_parts(struct job *job)
{
    for (size_t i = 1; i < job->parts.list.count; i++) {
        struct error error;
        if (!run_add(job->run, job->parts.list.items[i].plan, &error)) {
            error_format_prefix(&error, "cannot add its tasks again");
            control_abort(job, error.message, true);
            return;
        }
    }
    if (job->parts.list.count > 1 && !job->controls.open)
        run_close(job->run);
}

void job_start(struct job *job, bool recovered)
{
    job->phase = JOB_ACTIVE;
    job->has_started = job->parts.kinds != KIND_BIT(TASK_RUN) || !list_empty(&job->results.all);
    if (job_needs_context(job))
        open_group(job, recovered);
    job_update_state(job);
    job->lenient = false;
    if (run_start(job->run)) {
        job_finish(job);
        return;
    }
    add_later_parts(job);
    usage_set_tasks(job, job->parts.instance_count);
    if (!job->controls.released && !job->controls.cancels)
        await_prerequisites(job);
    control_restore(job, recovered);
    job_wake_parked(job);
}

struct ending {
    struct job *job;
    struct snapshot snapshot;
};

static void on_end_stored(void *data, const struct error *error)
{
    struct ending *ending = data;
    struct job *job = ending->job;
    struct jobs *jobs = job->jobs;
    if (!error) {
        job_set_state(job, ending->snapshot.report.state);
        if (!jobs->stopping)
            commands_job_ended(jobs->commands, job->id);
        expiry_schedule(jobs);
    }
    job_remove(job, error ? NULL : &ending->snapshot);
    snapshot_fini(&ending->snapshot);
    free(ending);
}

static void record_end(struct job *job)
{
    struct ending *ending = mem_new(struct ending);
    ending->job = job;
    job->controls.open = false;
    if (!job->run)
        parts_fini(&job->parts);
    snapshot_take(&ending->snapshot, job, SNAPSHOT_FINAL);
    if (job_is_call(job)) {
        /* What it has set or sent is on disk before it is answered. */
        if (job->parts.kinds & (KIND_BIT(TASK_SET) | KIND_BIT(TASK_SEND)))
            store_barrier(job->jobs->store, on_end_stored, ending);
        else
            on_end_stored(ending, NULL);
        return;
    }
    context_release(&job->jobs->contexts, job->context);
    job->context = NULL;
    Record__Summary summary = RECORD__SUMMARY__INIT;
    snapshot_take_spans(&ending->snapshot, job);
    snapshot_store(&ending->snapshot, job, &summary);
    struct history_job row = job_row(job, &summary, &ending->snapshot.arena);
    row.ended = clock_wall();
    history_update(job->jobs->store, STORE_INSISTENT, &row, on_end_stored, ending);
}

void job_on_commands_closed(void *data)
{
    struct job *job = data;
    job->group = NULL;
    record_end(job);
}

void job_finish(struct job *job)
{
    job->phase = JOB_ENDING;
    job_drop_prerequisites(job);
    list_remove(&job->deferred);
    list_remove(&job->unsynced);
    if (job->group)
        commands_close(job->group);
    else
        record_end(job);
}

void job_fail(struct job *job, const struct error *error)
{
    log_error("job %" PRIu64 " cannot be resumed: %s", job->id, error->message);
    free(job->controls.reason);
    job->controls.reason = mem_printf("cannot resume the job: %s", error->message);
    job->controls.fails = true;
    job->controls.cancels++;
    /* Closing a group stops the commands that still run, and an empty graph will do to open one. */
    struct compiled blank = {0};
    mem_must(program_add_graph(&blank.program));
    parts_fini(&job->parts);
    parts_add(&job->parts, &blank);
    open_group(job, true);
    job_finish(job);
}

void job_accept(struct job *job, uint64_t bytes)
{
    if (job->context)
        job->context->stored = true;
    usage_add_bytes(job, bytes);
    job_set_state(job, WIRE__JOB_STATE__JOB_QUEUED);
    if (!job->jobs->stopping)
        job_start(job, false);
}
