#include "jobs/control.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/mem.h"
#include "commands/commands.h"
#include "jobs/effects.h"
#include "jobs/handlers.h"
#include "jobs/lifecycle.h"
#include "jobs/lookup.h"

/* A replay that takes longer than this to reach the cancel is cancelled where it is. */
#define REPLAY_PATIENCE (5 * SECOND)
#define REPLAY_POLL (5 * MILLISECOND)

bool control_knows_key(const struct job *job, ProtobufCBinaryData key)
{
    return key.len > 0 && map_find(&job->controls.keys, key.data, key.len);
}

void control_note_key(struct job *job, ProtobufCBinaryData key)
{
    if (key.len > 0)
        mem_must(map_insert(&job->controls.keys, key.data, key.len));
}

static void mark_due(struct job *job)
{
    list_each (&job->results.all, result, struct result, link)
        result->due = result->source <= RECORD__SOURCE__EFFECT &&
                      result->state != WIRE__TASK_STATE__TASK_WAITING;
}

static void apply_cancel(struct job *job, const Record__Control *control)
{
    struct job_controls *controls = &job->controls;
    controls->open = controls->paused = false;
    if (controls->cancels++ > 0)
        return;
    controls->fails = control->fails;
    if (control->reason.len)
        controls->reason = mem_copy(control->reason.data, control->reason.len);
    if (job->phase == JOB_LOADING)
        mark_due(job);
}

static void apply_retry(struct job *job, const Record__Control *control, struct span stale)
{
    struct job_controls *controls = &job->controls;
    controls->retries++;
    controls->cancels = 0;
    controls->open = controls->paused = controls->fails = false;
    controls->force = control->force;
    controls->boot = control->boot;
    free(controls->reason);
    controls->reason = NULL;
    free(controls->from);
    controls->from = control->from.len ? mem_copy(control->from.data, control->from.len) : NULL;
    results_retry(&job->results, stale);
}

static void apply_met(struct job *job, uint64_t id)
{
    size_t kept = 0;
    vec_each (&job->after, other)
        if (*other != id)
            job->after.items[kept++] = *other;
    job->after.count = kept;
}

void control_apply(struct job *job, const Record__Control *control, struct span payload)
{
    struct job_controls *controls = &job->controls;
    control_note_key(job, control->key);
    switch (control->action) {
    case RECORD__ACTION__CANCEL:
        apply_cancel(job, control);
        break;
    case RECORD__ACTION__PAUSE:
    case RECORD__ACTION__RESUME:
        controls->paused = control->action == RECORD__ACTION__PAUSE;
        break;
    case RECORD__ACTION__STEP:
        controls->steps++;
        break;
    case RECORD__ACTION__CLOSE:
        controls->open = false;
        break;
    case RECORD__ACTION__RELEASE:
        controls->released = true;
        break;
    case RECORD__ACTION__MET:
        apply_met(job, control->job);
        break;
    case RECORD__ACTION__RETRY:
        apply_retry(job, control, payload);
        break;
    case RECORD__ACTION__REBOOT:
        controls->boot = control->boot;
        results_reboot(&job->results);
        break;
    case RECORD__ACTION__SYNCED:
        job->results.synced = MAX(job->results.synced, control->serial);
        break;
    default:
        break;
    }
}

void control_record(struct job *job, const Record__Control *control, store_done_fn *done,
                    void *data)
{
    control_apply(job, control, (struct span){0});
    job_append(job, STORE_INSISTENT, &(struct draft){0}, RECORD_CONTROL, "", control, done, data);
}

bool control_holds(const struct job *job)
{
    const struct job_controls *controls = &job->controls;
    return controls->paused || list_linked(&job->deferred) ||
           (!controls->released && !controls->cancels);
}

static void enforce_hold(struct job *job)
{
    const bool holds = control_holds(job);
    job->replaying = job->replaying && holds;
    run_pause(job->run, holds && !job->replaying);
    if (job->group)
        commands_pause(job->group, holds);
    if (!holds)
        effects_release(job);
    job_update_state(job);
}

static void enforce_cancel(struct job *job, bool was_held)
{
    list_remove(&job->deferred);
    job->replay_deadline = 0;
    job_drop_prerequisites(job);
    /* The engine's word to stop comes later, and what is held must not slip through meanwhile. */
    if (was_held)
        effects_cancel_held(job);
    run_cancel(job->run);
    /* A job that never began has nothing for its `always` tasks to clear up. */
    if (job->controls.cancels > 1 || !job->controls.released)
        run_cancel(job->run);
    enforce_hold(job);
    control_cancel_children(job, "");
}

/* Whether a recovered job's run has yet to come as far as it had been. A command whose start was
 * never recorded is known only by the attempt that its runner kept. */
static bool replay_is_behind(struct job *job)
{
    if (clock_now() >= job->replay_deadline)
        return false;
    if (job->due > 0 || !job->group)
        return job->due > 0;
    if (!commands_are_recovered(job->jobs->commands))
        return true;
    if (!job->orphans_sifted && commands_have_orphans(job->group))
        list_each (&job->results.all, result, struct result, link)
            commands_drop_orphans(job->group, result->path, result->attempts);
    job->orphans_sifted = true;
    return commands_have_orphans(job->group);
}

/* Failures count a turn before the hold ends, so that the engine's word to stop has come by then.
 */
static void end_replay(struct job *job)
{
    if (job->controls.cancels) {
        enforce_cancel(job, true);
    } else if (job->lenient) {
        job->lenient = false;
        job->replay_deadline = 0;
    } else {
        list_remove(&job->deferred);
        enforce_hold(job);
    }
}

static void on_deferred_cancels(uv_timer_t *timer)
{
    struct jobs *jobs = timer->data;
    struct list waiting = {0};
    struct job *job;
    while ((job = list_pop_front(&jobs->deferred_cancels, struct job, deferred)))
        list_push_back(&waiting, &job->deferred);
    while ((job = list_pop_front(&waiting, struct job, deferred))) {
        list_push_back(&jobs->deferred_cancels, &job->deferred);
        if (!replay_is_behind(job))
            end_replay(job);
    }
    if (!list_empty(&jobs->deferred_cancels))
        jobs_schedule(jobs, TIMER_CANCELS, on_deferred_cancels, REPLAY_POLL);
}

static void hold_for_replay(struct job *job)
{
    job->replaying = true;
    if (!list_linked(&job->deferred))
        list_push_back(&job->jobs->deferred_cancels, &job->deferred);
    jobs_schedule(job->jobs, TIMER_CANCELS, on_deferred_cancels, REPLAY_POLL);
    enforce_hold(job);
}

/* A cancel takes hold only once the run has come as far as it had been. Otherwise finished tasks
 * would count as cancelled, and `always` tasks would start while their predecessors still ran. */
static void cancel_after_replay(struct job *job, bool was_held)
{
    if (replay_is_behind(job))
        hold_for_replay(job);
    else
        enforce_cancel(job, was_held);
}

void control_replayed(struct job *job, struct result *result)
{
    job->due -= result->due;
    result->due = false;
}

void control_restore(struct job *job, bool recovered)
{
    for (uint64_t step = 0; step < job->controls.steps; step++)
        run_step(job->run);
    if (recovered && job->controls.released) {
        job->replay_deadline = clock_now() + REPLAY_PATIENCE;
        if (!job->controls.cancels)
            mark_due(job);
        list_each (&job->results.all, result, struct result, link)
            job->due += result->due;
    }
    if (job->controls.cancels)
        cancel_after_replay(job, true);
    else if (job->lenient)
        hold_for_replay(job);
    else if (control_holds(job))
        enforce_hold(job);
}

/* Records an action on an active job, and carries it out. */
static void perform(struct job *job, const Record__Control *control, store_done_fn *done,
                    void *data)
{
    const bool was_held = control_holds(job);
    control_record(job, control, done, data);
    if (control->action == RECORD__ACTION__CANCEL)
        cancel_after_replay(job, was_held);
    else if (control->action == RECORD__ACTION__CLOSE)
        run_close(job->run);
    else
        enforce_hold(job);
}

void control_note_success(struct job *job, uint64_t earlier)
{
    Record__Control control = RECORD__CONTROL__INIT;
    control.action = RECORD__ACTION__RELEASE;
    control.job = earlier;
    vec_each (&job->after, other)
        if (*other != earlier)
            control.action = RECORD__ACTION__MET;
    if (!job->controls.released)
        perform(job, &control, NULL, NULL);
}

struct pending_abort {
    struct job_waiter waiter;
    struct jobs *jobs;
    uint64_t id;
    char *reason;
    bool fails;
};

static void abort_when_active(struct job_waiter *waiter, const struct snapshot *end)
{
    (void)end;
    struct pending_abort *pending = container_of(waiter, struct pending_abort, waiter);
    struct job *job = job_find(pending->jobs, pending->id);
    if (job && !pending->jobs->stopping)
        control_abort(job, pending->reason, pending->fails);
    free(pending->reason);
    free(pending);
}

void control_abort(struct job *job, const char *reason, bool fails)
{
    if (job->phase < JOB_ACTIVE) {
        struct pending_abort *pending = mem_new(struct pending_abort);
        *pending = (struct pending_abort){.waiter.wake = abort_when_active,
                                          .jobs = job->jobs,
                                          .id = job->id,
                                          .reason = reason ? mem_text(reason) : NULL,
                                          .fails = fails};
        job_park(job, &pending->waiter);
    } else if (job->phase == JOB_ACTIVE && !job->controls.cancels) {
        Record__Control control = RECORD__CONTROL__INIT;
        control.reason = wire_text(reason);
        control.fails = fails;
        perform(job, &control, NULL, NULL);
    }
}

void control_cancel_children(struct job *job, const char *path)
{
    list_each (&job->children, child, struct job, sibling)
        if (path_is_within(wire_span(child->caller.task), span_of(path)))
            control_abort(child, "the command that submitted it was cancelled", false);
}

void jobs_cancel_all(struct jobs *jobs)
{
    map_each (&jobs->live, entry)
        control_abort(entry->value, "the daemon was told to stop and cancel its jobs", false);
}

struct control_request {
    struct jobs *jobs;
    struct request *request;
    Record__Control control;
    uint64_t id;
    Wire__JobState state;
};

static void acknowledge(void *data, const struct error *error)
{
    const struct control_request *asked = data;
    if (error)
        request_fail(asked->request, error);
    else
        job_reply(asked->request, asked->id, asked->state);
}

/* Whether the job is as the action would leave it. */
static bool changes_nothing(const struct job *job, const Record__Control *control)
{
    const struct job_controls *controls = &job->controls;
    switch (control->action) {
    case RECORD__ACTION__PAUSE:
        return controls->paused;
    case RECORD__ACTION__RESUME:
        return !controls->paused;
    case RECORD__ACTION__CLOSE:
        return !controls->open;
    default:
        return control_knows_key(job, control->key);
    }
}

static void steer_finished(const struct control_request *asked)
{
    const Record__Action action = asked->control.action;
    if (action == RECORD__ACTION__CANCEL || action == RECORD__ACTION__CLOSE)
        job_reply(asked->request, asked->id, asked->state);
    else
        request_refuse(asked->request, ERROR_STATE, "job %" PRIu64 " has already ended", asked->id);
}

static void steer(void *data, struct request *request, const struct found_job *found)
{
    struct control_request *asked = data;
    if (!found)
        return;
    struct job *job = found->live;
    asked->id = found->id;
    if (!job) {
        asked->state = found->summary->report->state;
        steer_finished(asked);
    } else if (changes_nothing(job, &asked->control)) {
        asked->state = job->state;
        store_barrier(asked->jobs->store, acknowledge, asked);
    } else if (asked->control.action == RECORD__ACTION__PAUSE && job->controls.cancels) {
        request_refuse(request, ERROR_STATE, "job %" PRIu64 " is being cancelled", job->id);
    } else if (asked->control.action == RECORD__ACTION__STEP && !run_step(job->run)) {
        request_refuse(request, ERROR_STATE,
                       "job %" PRIu64 " runs by itself: only a graph whose strategy is \"step\" "
                       "takes steps",
                       job->id);
    } else {
        perform(job, &asked->control, acknowledge, asked);
        asked->state = job->state;
    }
}

static void handle(struct jobs *jobs, struct request *request, const Wire__JobRequest *message,
                   Record__Action action)
{
    if (!handler_check_key(request, message->key))
        return;
    struct control_request *asked =
        mem_must(arena_new(request_arena(request), struct control_request));
    *asked = (struct control_request){
        .jobs = jobs, .request = request, .control = RECORD__CONTROL__INIT};
    asked->control.action = action;
    asked->control.key = message->key;
    job_lookup(jobs, request, message->job, LOOKUP_TO_CHANGE, steer, asked);
}

void handle_cancel(void *jobs, struct request *request, const void *message)
{
    handle(jobs, request, message, RECORD__ACTION__CANCEL);
}

void handle_pause(void *jobs, struct request *request, const void *message)
{
    handle(jobs, request, message, RECORD__ACTION__PAUSE);
}

void handle_resume(void *jobs, struct request *request, const void *message)
{
    handle(jobs, request, message, RECORD__ACTION__RESUME);
}

void handle_step(void *jobs, struct request *request, const void *message)
{
    handle(jobs, request, message, RECORD__ACTION__STEP);
}

void handle_close(void *jobs, struct request *request, const void *message)
{
    handle(jobs, request, message, RECORD__ACTION__CLOSE);
}
