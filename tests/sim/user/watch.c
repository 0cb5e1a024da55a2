/* Waiting for jobs, and looking at them. */
#include "user/steering.h"

/* Joins the replies of `show`. */
static Wire__JobReport *report_in(const struct sim_call *call)
{
    Wire__JobReport *report = call->replies[0];
    for (size_t i = 1; i < call->reply_count; i++) {
        const Wire__JobReport *more = call->replies[i];
        if (!more || !more->n_tasks)
            continue;
        Wire__TaskReport **tasks = mem_must(
            arena_array(&world.arena, Wire__TaskReport *, report->n_tasks + more->n_tasks));
        for (size_t j = 0; j < report->n_tasks + more->n_tasks; j++)
            tasks[j] = j < report->n_tasks ? report->tasks[j] : more->tasks[j - report->n_tasks];
        report->tasks = tasks;
        report->n_tasks += more->n_tasks;
    }
    return report;
}

static uint64_t digest_of(const Wire__JobReport *report)
{
    uint64_t digest = report->state + 1;
    for (size_t i = 0; i < report->n_tasks; i++)
        digest = digest * 31 + report->tasks[i]->state;
    return digest;
}

static struct sim_call showing(const struct sim_job *job, sim_answered_fn *answered)
{
    Wire__ShowRequest *show = world_new(Wire__ShowRequest);
    wire__show_request__init(show);
    show->job = job->id;
    return user_call(job, "show", VERB_SHOW, show, answered);
}

static void on_end_shown(struct sim_call *call, const struct error *refusal)
{
    struct steering *self = STEERING_OF(call, wait);
    require_accepted(call, refusal);
    const Wire__JobReport *report = report_in(call);
    require(has_ended(report->state), "job %" PRIu64 " had ended, and runs again", report->id);
    trace("job %" PRIu64 " has %s. %.*s", report->id,
          (const char *[]){"succeeded", "failed",
                           "been cancelled"}[report->state - WIRE__JOB_STATE__JOB_SUCCEEDED],
          report->error ? (int)report->error->message.len : 0,
          report->error ? (const char *)report->error->message.data : "");
    evaluate_report(self->job, report);
    self->end_digest = digest_of(report);
    self->succeeded = report->state == WIRE__JOB_STATE__JOB_SUCCEEDED;
}

static void on_waited(struct sim_call *call, const struct error *refusal)
{
    require_accepted(call, refusal);
    *call = showing(STEERING_OF(call, wait)->job, on_end_shown);
    call_send(call);
}

void steering_wait(struct steering *self)
{
    struct sim_job *job = self->job;
    for (uint32_t i = 0; i < job->top.count; i++)
        if (job->top.nodes[i]->kind == NODE_SEND)
            values_note_offer(SENT_BASE + job->top.nodes[i]->id);
    Wire__WaitRequest *wait = world_new(Wire__WaitRequest);
    wire__wait_request__init(wait);
    wait->job = job->id;
    self->wait = user_call(job, "wait", VERB_WAIT, wait, on_waited);
    call_send(&self->wait);
}

static void on_looked(struct sim_call *call, const struct error *refusal)
{
    require(!refusal || STEERING_OF(call, look)->forgotten, "%s was refused: %s", call->name,
            refusal->message);
}

static void on_shown_again(struct sim_call *call, const struct error *refusal)
{
    const struct steering *self = STEERING_OF(call, call);
    if (self->forgotten) {
        require(refusal, "job %" PRIu64 " was forgotten, and is back", self->job->id);
        return;
    }
    require_accepted(call, refusal);
    require(digest_of(report_in(call)) == self->end_digest,
            "job %" PRIu64 " has changed since its end", self->job->id);
}

void steering_look(struct steering *self)
{
    if (self->job->run.ended) {
        self->call = showing(self->job, on_shown_again);
        call_send(&self->call);
    } else if (!self->look.under_way) {
        Wire__WhyRequest *why = world_new(Wire__WhyRequest);
        wire__why_request__init(why);
        why->job = self->job->id;
        self->look = one_in(2) ? showing(self->job, on_looked)
                               : user_call(self->job, "why", VERB_WHY, why, on_looked);
        call_send(&self->look);
    }
}
