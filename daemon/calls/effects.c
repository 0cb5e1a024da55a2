/* A call with effects is a job that lives only as long as its request, and is never stored. */
#include "api/endings.h"
#include "calls/call.h"
#include "commands/commands.h"
#include "jobs/lifecycle.h"
#include "jobs/reports/snapshot.h"

static bool add_tasks(Wire__JobReport *report, const struct snapshot *end, struct arena *arena,
                      struct error *error)
{
    struct task_cursor cursor;
    VEC(Wire__TaskReport *) tasks = {0};
    bool listed = task_cursor_init(&cursor, end, 0, error);
    for (Wire__TaskReport *task; listed && (task = task_cursor_next(&cursor, arena));)
        listed = vec_push(&tasks, task) || error_no_memory(error);
    report->n_tasks = tasks.count;
    report->tasks = (void *)arena_copy(arena, (void *)tasks.items, tasks.count * sizeof(void *));
    vec_fini(&tasks);
    task_cursor_fini(&cursor);
    return listed && (report->tasks || error_no_memory(error));
}

static void on_confirmed(struct borrower *received)
{
    struct call *call = container_of(received, struct call, received);
    borrower_settle(received, true);
    handler_acknowledge_stored(call->calls->jobs->store, call->request);
}

/* What a call has received from channels goes back to them unless its client gets the report. */
static void answer(struct call *call, struct job *job, Wire__JobReport *report)
{
    if (list_empty(&job->borrower.loans) || request_is_abandoned(call->request)) {
        request_reply(call->request, report);
        return;
    }
    borrower_move(&call->received, &job->borrower);
    Wire__Receipt receipt = borrower_receipt(&call->received);
    report->receipt = &receipt;
    call->received.confirmed = on_confirmed;
    (void)request_stream(call->request, report);
    report->receipt = NULL;
}

static void on_ended(struct job_waiter *waiter, const struct snapshot *end)
{
    struct call *call = container_of(waiter, struct call, waiter);
    struct job *job = call->job;
    call->job = NULL;
    if (!end) {
        handler_give_up(call->request);
        return;
    }
    if (call->loan)
        commands_reclaim(job->jobs->commands, call->loan);

    Wire__JobReport report = snapshot_report_for(end, call->request);
    struct error error;
    if (!call->message->details || add_tasks(&report, end, request_arena(call->request), &error))
        answer(call, job, &report);
    else
        request_fail(call->request, &error);
}

static void on_abandoned(void *data, struct request *request)
{
    struct call *call = data;
    if (call->job) {
        job_abort(call->job, NULL, false);
    } else {
        borrower_settle(&call->received, false);
        handler_give_up(request);
    }
}

bool call_start_job(struct call *call, const struct value *params, struct error *error)
{
    static const struct request_hooks hooks = {.abandoned = on_abandoned};
    struct jobs *jobs = call->calls->jobs;
    const Wire__CallRequest *message = call->message;
    const uid_t owner = request_peer(call->request)->uid;
    if (!commands_check(jobs->commands, owner, &call->plan->program, error))
        return false;
    /* Ids differ between daemons, whose runners may still be stopping an old call's commands. */
    struct job *job = job_create(jobs, JOB_CALL_BIT | ++jobs->last_call, owner, JOB_STORING);
    Record__Submitted submitted = RECORD__SUBMITTED__INIT;
    submitted.options = message->options;
    machine_apply_submission(&job->machine, &submitted);
    job_set_plan(job, call->plan);
    job->call_context = message->context;
    if (!job_prepare(job, message->options, params, error)) {
        job_remove(job, NULL);
        return false;
    }
    if (job_of_caller(jobs, owner, message->caller)) {
        job_set_caller(job, message->caller);
        call->loan = commands_lend(jobs->commands, owner, message->caller);
    }
    call->job = job;
    call->waiter.wake = on_ended;
    list_push_back(&job->watchers, &call->waiter.link);
    request_watch(call->request, &hooks, call);
    job_open_commands(job, false);
    job_start(job);
    return true;
}
