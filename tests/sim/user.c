#include "user.h"

#include "kernels.h"
#include "virtual/fiber.h"

enum {
    MOST_RETRIES = 3,
    MOST_STEPS = 400,
    REMEMBERED = 8
};

/* What the user knows of a job, beyond what the oracle needs. */
struct steering {
    struct sim_job *job;
    struct sim_call call; /* the one request that steers it */
    struct sim_call wait, look;
    bool submitted, paused, open, succeeded, forgotten;
    struct sim_part *adding;
    struct sim_run last_run;
    uint64_t end_digest;
    /* Requests that have had their effect, and so must have none if they come again. */
    struct sim_call done[REMEMBERED];
    uint32_t done_count;
};

static struct steering steerings[MOST_SIM_JOBS];
static bool may_submit;

#define STEERING_OF(pointer, member) container_of(pointer, struct steering, member)

static bool has_ended(Wire__JobState state)
{
    return state >= WIRE__JOB_STATE__JOB_SUCCEEDED;
}

static Wire__JobState state_in(const struct sim_call *call)
{
    return ((const Wire__JobReply *)call->replies[0])->state;
}

static void require_accepted(const struct sim_call *call, const struct error *refusal)
{
    require(!refusal, "%s was refused: %s", call->name, refusal->message);
}

/* For a request that may be refused, but not once it has been accepted. */
static void require_alike(const struct sim_call *call, const struct error *refusal)
{
    require(!refusal || !call->was_accepted, "%s was accepted, and its repeat was refused: %s",
            call->name, refusal->message);
}

static void remember(struct steering *self)
{
    self->done[self->done_count++ % REMEMBERED] = self->call;
}

/* ---- Messages ---- */

ProtobufCBinaryData user_new_key(void)
{
    const uint64_t key = random_next(&world.random);
    return (ProtobufCBinaryData){sizeof key, (uint8_t *)world_copy(&key, sizeof key)};
}

static Wire__Context *context_of(const struct sim_job *job)
{
    static char environment[] = "SECRET=1";
    Wire__Context *context = world_new(Wire__Context);
    wire__context__init(context);
    char *directory = arena_printf(&world.arena, "/work/%" PRIu32, job->index);
    context->directory = (ProtobufCBinaryData){strlen(directory), (uint8_t *)directory};
    context->environment = (ProtobufCBinaryData){sizeof environment, (uint8_t *)environment};
    return context;
}

struct sim_call user_call(const struct sim_job *job, const char *name, uint16_t verb,
                          const void *message, sim_answered_fn *answered)
{
    return (struct sim_call){
        .name = job->id ? arena_printf(&world.arena, "%s of job %" PRIu64, name, job->id) : name,
        .verb = verb,
        .message = message,
        .answered = answered};
}

struct sim_call user_submission(struct sim_job *job, Wire__Caller *caller,
                                sim_answered_fn *answered)
{
    Wire__SubmitRequest *submit = world_new(Wire__SubmitRequest);
    wire__submit_request__init(submit);
    submit->key = user_new_key();
    submit->context = context_of(job);
    submit->open = job->open;
    submit->caller = caller;
    submit->n_after = job->after != NULL;
    submit->after = job->after ? &job->after->id : NULL;
    struct sim_call call = user_call(job, arena_printf(&world.arena, "submit %c", 'A' + job->index),
                                     VERB_SUBMIT, submit, answered);
    call.graph = part_text(job->parts);
    job->parts->state = PART_SENT;
    trace("%s%s%s%s:\n%s", call.name, job->open ? " --open" : "",
          job->after ? arena_printf(&world.arena, " --after %" PRIu64, job->after->id) : "",
          caller ? ", from a command" : "", call.graph.data);
    return call;
}

struct sim_call user_addition(struct sim_part *part, Wire__Caller *caller,
                              sim_answered_fn *answered)
{
    Wire__AddRequest *add = world_new(Wire__AddRequest);
    wire__add_request__init(add);
    add->job = part->job->id;
    add->key = user_new_key();
    add->caller = caller;
    struct sim_call call =
        user_call(part->job, caller ? "a command's add" : "add", VERB_ADD, add, answered);
    call.graph = part_text(part);
    call.adding = true;
    if (part->state == PART_UNSENT)
        part->state = PART_SENT;
    trace("%s:\n%s", call.name, call.graph.data);
    return call;
}

static void steer(struct steering *self, const char *name, uint16_t verb, sim_answered_fn *answered)
{
    Wire__JobRequest *request = world_new(Wire__JobRequest);
    wire__job_request__init(request);
    request->job = self->job->id;
    request->key = user_new_key();
    self->call = user_call(self->job, name, verb, request, answered);
    call_send(&self->call);
}

/* ---- Waiting and looking ---- */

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

static void begin_waiting(struct steering *self)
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

static void look(struct steering *self)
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

/* ---- Submitting and adding ---- */

void user_note_submission(struct sim_job *job, const struct sim_call *call,
                          const struct error *refusal)
{
    struct steering *self = &steerings[job->index];
    require_accepted(call, refusal);
    observe_id(job, ((const Wire__JobReply *)call->replies[0])->id);
    trace("%s: it is job %" PRIu64, call->name, job->id);
    job->parts->state = PART_PRESENT;
    self->submitted = true;
    self->open = job->open;
    self->done[self->done_count++] = *call;
    begin_waiting(self);
}

static void on_submitted(struct sim_call *call, const struct error *refusal)
{
    user_note_submission(STEERING_OF(call, call)->job, call, refusal);
}

void user_adopt_submission(struct sim_job *job, const struct sim_call *call)
{
    struct steering *self = &steerings[job->index];
    self->call = *call;
    self->call.answered = on_submitted;
    call_send(&self->call);
}

static bool is_named_by(const struct sim_job *job, const struct sim_job *other)
{
    for (uint32_t i = 0; i < scenario.node_count; i++)
        if (scenario.nodes[i]->job == other && scenario.nodes[i]->source == job)
            return true;
    return other->after == job;
}

static bool submit(struct steering *self)
{
    struct sim_job *job = self->job;
    if (!may_submit || job->submitter || job->parts->state != PART_UNSENT)
        return false;
    for (uint32_t i = 0; i < job->index; i++)
        if (!steerings[i].submitted && is_named_by(&scenario.jobs[i], job))
            return false;
    self->call = user_submission(job, NULL, on_submitted);
    call_send(&self->call);
    return true;
}

static void on_added(struct sim_call *call, const struct error *refusal)
{
    struct steering *self = STEERING_OF(call, call);
    struct sim_part *part = self->adding;
    require_alike(call, refusal);
    require(!refusal || part->state != PART_PRESENT, "%s has added its tasks, and was refused: %s",
            call->name, refusal->message);
    if (self->open && !job_may_be_cancelled(self->job))
        require_accepted(call, refusal);
    require(refusal || part->state == PART_PRESENT || !self->job->run.ended,
            "%s was accepted, and the job has ended without its tasks", call->name);
    part->state = refusal ? PART_ABSENT : PART_PRESENT;
    if (!refusal)
        remember(self);
}

static void add(struct steering *self)
{
    struct sim_job *job = self->job;
    for (struct sim_part *part = job->parts; part < job->parts + job->part_count; part++) {
        if (part->state == PART_UNSENT && !part->adder && part_may_follow(part)) {
            self->adding = part;
            self->call = user_addition(part, NULL, on_added);
            self->call.impatient = one_in(3);
            call_send(&self->call);
            return;
        }
    }
}

/* ---- Steering ---- */

static void on_cancelled(struct sim_call *call, const struct error *refusal)
{
    struct steering *self = STEERING_OF(call, call);
    require_accepted(call, refusal);
    self->paused = self->open = false;
    if (has_ended(state_in(call)))
        return;
    observe_stop_level(self->job,
                       ++self->job->run.cancels_taken > 1 ? STOP_ABORTED : STOP_CANCELLED);
    remember(self);
}

static void cancel(struct steering *self)
{
    if (++self->job->run.cancels == 3)
        observe_replay_given_up(self->job);
    for (uint32_t i = 0; i < self->job->top.count; i++)
        if (self->job->top.nodes[i]->nested)
            self->job->top.nodes[i]->nested->may_be_orphaned = true;
    steer(self, "cancel", VERB_CANCEL, on_cancelled);
}

static void cancel_at_most_twice(struct steering *self)
{
    if (self->job->run.cancels < 2)
        cancel(self);
}

static void on_held(struct sim_call *call, const struct error *refusal)
{
    struct steering *self = STEERING_OF(call, call);
    const bool pause = call->verb == VERB_PAUSE;
    const bool changes = self->paused != pause && !job_may_be_cancelled(self->job);
    if (changes)
        require_alike(call, refusal);
    self->paused = pause && !refusal;
    self->job->run.paused_since = self->paused ? world.now : 0;
    if (changes && !refusal && !has_ended(state_in(call)))
        remember(self);
}

static void pause_job(struct steering *self)
{
    steer(self, "pause", VERB_PAUSE, on_held);
}

static void resume(struct steering *self)
{
    self->job->run.paused_since = 0;
    steer(self, "resume", VERB_RESUME, on_held);
}

static void on_stepped(struct sim_call *call, const struct error *refusal)
{
    require_alike(call, refusal);
    if (!refusal)
        remember(STEERING_OF(call, call));
}

static void step(struct steering *self)
{
    if (self->job->strategy != STRATEGY_STEP)
        return;
    self->job->steps++;
    steer(self, "step", VERB_STEP, on_stepped);
}

static void on_closed(struct sim_call *call, const struct error *refusal)
{
    require_accepted(call, refusal);
    STEERING_OF(call, call)->open = false;
}

static void close_job(struct steering *self)
{
    steer(self, "close", VERB_CLOSE, on_closed);
}

static void on_repeated(struct sim_call *call, const struct error *refusal)
{
    require_alike(call, refusal);
    if (call->verb == VERB_SUBMIT)
        observe_id(STEERING_OF(call, call)->job, ((const Wire__JobReply *)call->replies[0])->id);
}

/* As from a client that has been away for long, and never heard the reply. */
static void repeat(struct steering *self)
{
    self->call = self->done[pick(MIN(self->done_count, REMEMBERED))];
    self->call.name = arena_printf(&world.arena, "a late repeat of %s", self->call.name);
    self->call.answered = on_repeated;
    call_send(&self->call);
}

/* ---- After the end ---- */

static void on_retried(struct sim_call *call, const struct error *refusal)
{
    struct steering *self = STEERING_OF(call, call);
    require_alike(call, refusal);
    if (refusal && strstr(refusal->message, "still kept of the loop")) {
        self->job->retries--;
        self->job->run = self->last_run;
        return;
    }
    require_accepted(call, refusal);
    self->paused = self->open = false;
    remember(self);
    begin_waiting(self);
}

/* A top-level task, or the path of something that has run. */
static const char *draw_path(const struct sim_job *job)
{
    const struct node *node = job->top.nodes[pick(job->top.count)];
    const char *path = node->part->state == PART_PRESENT ? node->name : job->top.nodes[0]->name;
    uint32_t count = 0;
    if (one_in(2))
        list_each (&job->executions, execution, struct sim_execution, link)
            if (execution->node->kind == NODE_COMMAND && execution->instance->fate == MAY_SUCCEED &&
                one_in(++count))
                path = execution->instance->path;
    return path;
}

static void retry(struct steering *self)
{
    struct sim_job *job = self->job;
    if (!job->run.ended || job->retries == MOST_RETRIES)
        return;
    const char *from = self->succeeded || one_in(2) ? draw_path(job) : NULL;
    Wire__RetryRequest *request = world_new(Wire__RetryRequest);
    wire__retry_request__init(request);
    request->job = job->id;
    request->key = user_new_key();
    request->context = context_of(job);
    request->from = (ProtobufCBinaryData){from ? strlen(from) : 0, unconst(from)};
    job->retries++;
    self->last_run = job->run;
    job->run = (struct sim_run){.from = from, .replays = true};
    self->call =
        user_call(job, from ? arena_printf(&world.arena, "retry --from %s", from) : "retry",
                  VERB_RETRY, request, on_retried);
    call_send(&self->call);
}

static void on_forgotten(struct sim_call *call, const struct error *refusal)
{
    require_accepted(call, refusal);
}

static void forget(struct steering *self)
{
    if (!self->job->run.ended)
        return;
    for (uint32_t i = self->job->index + 1; i < scenario.job_count; i++)
        if (!steerings[i].submitted && scenario.jobs[i].after == self->job)
            return;
    self->forgotten = true;
    steer(self, "forget", VERB_FORGET, on_forgotten);
}

/* ---- Choosing ---- */

static void (*const verbs[])(struct steering *self) = {
    cancel_at_most_twice,
    cancel_at_most_twice,
    pause_job,
    resume,
    step,
    step,
    add,
    add,
    retry,
    retry,
    close_job,
    repeat,
    retry,
    forget,
    look,
};
static uint32_t verbs_in_use;

static void on_ready(void)
{
    may_submit = true;
    submit(steerings);
}

void user_begin(void)
{
    for (uint32_t i = 0; i < scenario.job_count; i++)
        steerings[i] = (struct steering){.job = &scenario.jobs[i]};
    may_submit = false;
    verbs_in_use = (uint32_t)(random_next(&world.random) | random_next(&world.random));
    user_state_begin(on_ready);
}

void user_act(void)
{
    struct steering *self = &steerings[pick(scenario.job_count)];
    const uint32_t kinds = self->job->kinds;
    if (kinds & 1U << NODE_WITNESS && one_in(8))
        user_set_variable();
    if (kinds & (1U << NODE_SEND | 1U << NODE_RECV) && one_in(2))
        (one_in(2) ? user_push : user_pop)();
    if (self->call.under_way || submit(self) || !self->submitted)
        return;
    const uint32_t verb = pick(COUNT_OF(verbs));
    if (self->forgotten)
        look(self);
    else if (self->job->run.ended && one_in(2))
        retry(self);
    else if (verbs_in_use & 1U << verb)
        verbs[verb](self);
}

/* The lowest tolerance among the job's tasks that will never end by themselves, if it has any. */
static bool is_stuck(const struct sim_job *job, enum stop *tolerance)
{
    *tolerance = STOP_ABORTED;
    for (uint32_t i = 0; i < scenario.node_count; i++)
        if (scenario.nodes[i]->job == job && kernels_stuck(scenario.nodes[i]))
            *tolerance = MIN(*tolerance, node_tolerance(scenario.nodes[i]));
    list_each (&job->executions, execution, struct sim_execution, link)
        if (execution->state == TASK_RUNNING && execution->node->duration == FOR_EVER)
            *tolerance = MIN(*tolerance, node_tolerance(execution->node));
    return *tolerance != STOP_ABORTED;
}

static bool has_stuck_kernel(const struct sim_job *job)
{
    for (uint32_t i = 0; i < scenario.node_count; i++)
        if (scenario.nodes[i]->job == job && kernels_stuck(scenario.nodes[i]))
            return true;
    return false;
}

/* The remedies, mildest first. None makes up for something that the daemon should have done. */
static bool help(struct steering *self, unsigned remedy)
{
    const struct sim_job *job = self->job;
    enum stop tolerance;
    if (remedy == 0 && self->paused)
        resume(self);
    else if (remedy == 0 && self->open)
        close_job(self);
    else if (remedy == 1 && is_stuck(job, &tolerance) && job->run.stop <= tolerance)
        cancel(self);
    else if (remedy == 2 && job->kinds & (1U << NODE_RECV | 1U << NODE_SEND))
        return user_serve_channel();
    else if (remedy == 3 && job->steps < MOST_STEPS)
        step(self);
    else if (remedy == 4 && job->run.replays && job->run.cancels < 3 && has_stuck_kernel(job))
        cancel(self); /* docs/reliability.md: a replay that is held up ends only at the third */
    return self->call.under_way;
}

bool user_help(void)
{
    const struct steering *unfinished = NULL;
    for (unsigned remedy = 0; remedy < 5; remedy++) {
        const uint32_t first = pick(scenario.job_count);
        for (uint32_t i = 0; i < scenario.job_count; i++) {
            struct steering *self = &steerings[(first + i) % scenario.job_count];
            if (submit(self))
                return true;
            if (self->call.under_way || (self->submitted && !self->job->run.ended))
                unfinished = self;
            if (unfinished != self || self->call.under_way)
                continue;
            if (help(self, remedy))
                return true;
        }
    }
    require(!unfinished, "%s never ends",
            unfinished->call.under_way ? unfinished->call.name : unfinished->wait.name);
    return false;
}
