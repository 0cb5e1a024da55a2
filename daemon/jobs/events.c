#include "jobs/events.h"

#include "base/mem.h"
#include "jobs/handlers.h"
#include "jobs/lookup.h"

/* For a client that is behind. Past this, events are counted and left out. */
#define BACKLOG_LIMIT 10000
/* Each has a backlog, and is looked at for every event of every user. */
#define LISTENERS_PER_USER 256

/* In the request's arena. */
struct listener {
    struct list link;
    struct jobs *jobs;
    struct request *request;
    uint64_t job; /* 0 for all */
    bool all_users;
    bool behind;
    struct arena arena;
    VEC(Wire__Event *) backlog;
    uint64_t dropped;
};

static void flush(struct listener *listener)
{
    if (listener->behind || listener->backlog.count == 0)
        return;
    Wire__EventsReply reply = WIRE__EVENTS_REPLY__INIT;
    reply.events = listener->backlog.items;
    reply.n_events = listener->backlog.count;
    listener->behind = !request_stream(listener->request, &reply);
    listener->backlog.count = 0;
    arena_reset(&listener->arena);
    if (listener->dropped > 0) {
        reply.n_events = 0;
        reply.dropped = listener->dropped;
        listener->behind = !request_stream(listener->request, &reply);
        listener->dropped = 0;
    }
}

static void on_flush_timer(uv_timer_t *timer)
{
    const struct jobs *jobs = timer->data;
    list_each (&jobs->listeners, listener, struct listener, link)
        flush(listener);
}

static bool wants(const struct listener *listener, const struct job *job)
{
    if (listener->job)
        return listener->job == job->id;
    return listener->all_users || request_peer(listener->request)->uid == job->owner;
}

static void publish(const struct job *job, const char *path, const char *state, uint32_t attempt)
{
    list_each (&job->jobs->listeners, listener, struct listener, link) {
        if (job_is_call(job) || !wants(listener, job))
            continue;
        if (listener->backlog.count == BACKLOG_LIMIT) {
            listener->dropped++;
            continue;
        }
        Wire__Event *event = mem_must(arena_new(&listener->arena, Wire__Event));
        wire__event__init(event);
        event->time = jobs_now();
        event->job = job->id;
        event->uid = job->owner;
        event->task = wire_text(mem_must(arena_text(&listener->arena, path)));
        event->state = unconst(state);
        event->attempt = attempt;
        mem_check(vec_push(&listener->backlog, event));
        jobs_schedule(job->jobs, TIMER_EVENTS, on_flush_timer, 0);
    }
}

void events_job_changed(const struct job *job)
{
    static const char *const names[JOB_STATE_COUNT] = {"queued",    "running", "paused",
                                                       "succeeded", "failed",  "cancelled"};
    publish(job, "", names[job->state], 0);
}

void events_task_changed(const struct job *job, const char *path, Wire__TaskState state,
                         uint32_t attempt)
{
    static const char *const names[TASK_STATE_COUNT] = {
        "waiting", "ready", "running", "succeeded", "failed", "cancelled", "skipped"};
    publish(job, path, names[state], attempt);
}

static void on_drained(void *data, struct request *request)
{
    (void)request;
    struct listener *listener = data;
    listener->behind = false;
    flush(listener);
}

static void on_abandoned(void *data, struct request *request)
{
    struct listener *listener = data;
    list_remove(&listener->link);
    arena_fini(&listener->arena);
    vec_fini(&listener->backlog);
    handler_give_up(request);
}

static void listen_from_now(struct listener *listener)
{
    static const struct request_hooks hooks = {on_abandoned, on_drained};
    if (request_is_abandoned(listener->request)) {
        handler_give_up(listener->request);
        return;
    }
    size_t count = 0;
    list_each (&listener->jobs->listeners, other, struct listener, link)
        count += request_peer(other->request)->uid == request_peer(listener->request)->uid;
    if (count >= LISTENERS_PER_USER) {
        request_refuse(listener->request, ERROR_LIMIT, "a user may follow %d streams of events",
                       LISTENERS_PER_USER);
        return;
    }
    list_push_back(&listener->jobs->listeners, &listener->link);
    request_watch(listener->request, &hooks, listener);
    listener->behind = !request_stream(listener->request, NULL);
}

static void on_found(void *data, struct request *request, const struct found_job *found)
{
    (void)request;
    struct listener *listener = data;
    if (found)
        listen_from_now(listener);
}

void handle_events(void *jobs, struct request *request, const void *message)
{
    const Wire__EventsRequest *asked = message;
    if (!handler_check_all_users(request, asked->all_users))
        return;
    struct listener *listener = mem_must(arena_new(request_arena(request), struct listener));
    *listener = (struct listener){
        .jobs = jobs, .request = request, .job = asked->job, .all_users = asked->all_users};
    if (asked->job)
        job_lookup(jobs, request, asked->job, LOOKUP_TO_READ, on_found, listener);
    else
        listen_from_now(listener);
}
