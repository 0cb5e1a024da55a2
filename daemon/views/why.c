#include "views/why.h"

#include "api/background.h"
#include "api/handler.h"
#include "base/mem.h"
#include "jobs/lookup.h"
#include "views/views.h"

ProtobufCBinaryData why_text(struct why *why, const char *format, ...)
{
    struct buffer text = {0};
    va_list list;
    va_start(list, format);
    buffer_printf_list(&text, format, list);
    va_end(list);
    const char *kept = mem_must(arena_text(why->arena, buffer_text(&text)));
    buffer_fini(&text);
    return wire_text(kept);
}

void why_begin_task(struct why *why, const char *path, Wire__TaskState state)
{
    Wire__TaskWhy *task = wire_new(why->arena, &wire__task_why__descriptor);
    task->name = why_text(why, "%s", path);
    task->state = state;
    task->waits_for = mem_must(arena_array(why->arena, Wire__TaskLink *, WHY_LINKS));
    task->blocks = mem_must(arena_array(why->arena, Wire__TaskLink *, WHY_LINKS));
    why->reply.tasks[why->reply.n_tasks++] = why->task = task;
}

static bool add_link(struct why *why, Wire__TaskLink **links, size_t *count, const char *path,
                     Wire__TaskState state)
{
    for (size_t i = 0; i < *count; i++)
        if (span_equal(wire_span(links[i]->name), span_of(path)))
            return true;
    if (*count == WHY_LINKS)
        return false;
    Wire__TaskLink *link = links[(*count)++] = wire_new(why->arena, &wire__task_link__descriptor);
    link->name = why_text(why, "%s", path);
    link->state = state;
    return true;
}

bool why_add_dependency(struct why *why, const char *path, Wire__TaskState state)
{
    return state == WIRE__TASK_STATE__TASK_SUCCEEDED ||
           add_link(why, why->task->waits_for, &why->task->n_waits_for, path, state);
}

bool why_add_dependent(struct why *why, const char *path, Wire__TaskState state)
{
    return add_link(why, why->task->blocks, &why->task->n_blocks, path, state);
}

static ProtobufCBinaryData explain_waiting(struct why *why)
{
    const Wire__TaskWhy *task = why->task;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < task->n_waits_for; i++)
        if (task->waits_for[i]->state < WIRE__TASK_STATE__TASK_SUCCEEDED && count++ == 0)
            first = (const char *)task->waits_for[i]->name.data;
    if (count < 2)
        return why_text(why, "waits for %s", first ? first : "the job to start");
    return why_text(why, "waits for %s and %s%zu more", first,
                    task->n_waits_for == WHY_LINKS ? "at least " : "", count - 1);
}

static ProtobufCBinaryData explain_skip(struct why *why)
{
    static const char *const fates[TASK_STATE_COUNT] = {[TASK_FAILED] = "failed",
                                                        [TASK_CANCELLED] = "was cancelled",
                                                        [TASK_SKIPPED] = "was skipped"};
    const Wire__TaskWhy *task = why->task;
    for (unsigned state = TASK_FAILED; state < TASK_STATE_COUNT; state++)
        for (size_t i = 0; i < task->n_waits_for; i++)
            if (task->waits_for[i]->state == (Wire__TaskState)state)
                return why_text(why, "was skipped because %s %s",
                                (const char *)task->waits_for[i]->name.data, fates[state]);
    return wire_text("was skipped because its `if`, `unless` or `on` left it out");
}

void why_explain_state(struct why *why, const char *message)
{
    static const char *const reasons[TASK_STATE_COUNT] = {[TASK_READY] = "is about to start",
                                                          [TASK_RUNNING] = "is running",
                                                          [TASK_SUCCEEDED] = "has succeeded",
                                                          [TASK_FAILED] = "failed",
                                                          [TASK_CANCELLED] = "was cancelled"};
    Wire__TaskWhy *task = why->task;
    if (task->state == WIRE__TASK_STATE__TASK_WAITING)
        task->reason = explain_waiting(why);
    else if (task->state == WIRE__TASK_STATE__TASK_SKIPPED)
        task->reason = explain_skip(why);
    else if (task->state == WIRE__TASK_STATE__TASK_FAILED && *message)
        task->reason = why_text(why, "failed: %s", message);
    else
        task->reason = wire_text(reasons[task->state % TASK_STATE_COUNT]);
}

void why_explain_run(struct why *why, bool cached, struct span reason)
{
    Wire__TaskWhy *task = why->task;
    if (task->state == WIRE__TASK_STATE__TASK_SKIPPED)
        return;
    if (cached)
        task->reason = wire_text("was up to date");
    else if (reason.size)
        task->reason = why_text(why, "%s. It ran because %.*s", (const char *)task->reason.data,
                                (int)reason.size, reason.data);
}

/* In the request's arena. */
struct question {
    struct request *request;
    const char *path;
    uv_loop_t *loop;
    struct snapshot end; /* of a finished job, which another thread may be searching */
    struct arena arena;
    struct why why;
    bool explained;
    struct error error;
};

static void begin(struct question *question, uint64_t id, Wire__JobState state)
{
    struct why *why = &question->why;
    *why = (struct why){.arena = &question->arena, .reply = WIRE__WHY_REPLY__INIT};
    why->reply.id = id;
    why->reply.state = state;
    why->reply.tasks = mem_must(arena_array(why->arena, Wire__TaskWhy *, WHY_TASKS));
}

static void answer(void *data)
{
    struct question kept = *(const struct question *)data; /* which goes with the request */
    if (kept.explained)
        request_reply(kept.request, &kept.why.reply);
    else
        request_fail(kept.request, &kept.error);
    snapshot_discard(&kept.end, kept.loop);
    arena_fini(&kept.arena);
}

static void explain_finished(void *data)
{
    struct question *question = data;
    question->explained =
        why_explain_finished(&question->why, &question->end, question->path, &question->error);
}

static void on_read(void *data, struct snapshot *end, const struct error *error)
{
    struct question *question = data;
    if (!end) {
        request_fail(question->request, error);
        return;
    }
    question->end = snapshot_move(end);
    begin(question, question->end.report.id, question->end.report.state);
    background_run(question->loop, snapshot_weight(&question->end), explain_finished, answer,
                   question);
}

static void on_found(void *data, const struct found_job *found)
{
    struct question *question = data;
    question->loop = found->jobs->compiler->loop;
    if (!found->live) {
        job_get_snapshot(found, SNAPSHOT_PARTS | SNAPSHOT_STATES, on_read, question);
        return;
    }
    begin(question, found->id, found->state);
    question->explained =
        why_explain_live(&question->why, found->live, question->path, &question->error);
    answer(question);
}

void handle_why(void *jobs, struct request *request, const void *message)
{
    const Wire__WhyRequest *asked = message;
    struct question *question = mem_must(arena_new(request_arena(request), struct question));
    *question = (struct question){.request = request, .path = handler_text(request, asked->task)};
    job_lookup(jobs, request, asked->job, on_found, question);
}
