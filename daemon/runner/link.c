/* The life of a runner, as the daemon sees it. */
#include <inttypes.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/text.h"
#include "runner/internal.h"

enum {
    LOCK_RETRY_MILLISECONDS = 10
};

/* Work on a link's files, off the loop. */
struct file_work {
    struct runners *runners;
    struct runner_link *link;
    char name[sizeof(((struct runner_link *)0)->name)];
    struct runner_attempt attempt; /* to find the fate of; serial 0 for none */
    bool locked;
    struct runner_outcome outcome;
};

static struct file_work *file_work_create(struct runner_link *link)
{
    struct file_work *task = mem_new(struct file_work);
    task->runners = link->runners;
    task->link = link;
    memcpy(task->name, link->name, sizeof task->name);
    return task;
}

struct runner_link *link_create(struct runners *runners, uint32_t uid, const char *name)
{
    struct runner_link *link = mem_new(struct runner_link);
    *link = (struct runner_link){
        .runners = runners, .uid = uid, .adopted = name, .born_ns = clock_now()};
    if (name)
        text_copy(link->name, sizeof link->name, name);
    else
        (void)snprintf(link->name, sizeof link->name, "%" PRIu32 "-%016" PRIx64 "-%016" PRIx64, uid,
                       runners->boot, runner_log_new_file());
    list_push_back(&runners->links, &link->all);
    return link;
}

void link_destroy(struct runner_link *link)
{
    watch_close(&link->channel);
    list_remove(&link->all);
    list_remove(&link->queue);
    free(link->hello);
    free(link->refusal);
    free(link);
}

static void remove_files(void *data)
{
    const struct file_work *task = data;
    link_files_remove(task->runners, task->name);
}

void link_collect(struct runner_link *link)
{
    if (link->state != LINK_GONE || link->unreleased)
        return;
    runners_offload(link->runners, remove_files, free, file_work_create(link));
    link_destroy(link);
}

void link_retire(struct runner_link *link)
{
    job_shelve_logs(link);
    watch_close(&link->channel);
    list_remove(&link->queue);
    link->state = LINK_GONE;
    link_collect(link);
}

void link_rest(struct runner_link *link)
{
    link->idle_since_ns = clock_now();
    if (link->adopted || !link->channel || link->idle_since_ns - link->born_ns > REUSE_TIME) {
        link_retire(link);
        return;
    }
    link->state = LINK_IDLE;
    list_push_front(&link->runners->idle, &link->queue);
    runners_watch_idle(link->runners);
}

struct runner_link *link_take_idle(struct runners *runners, uint32_t uid, uint64_t job)
{
    struct runner_link *best = NULL;
    list_each (&runners->idle, link, struct runner_link, queue) {
        if (link->uid != uid || link->unreleased == SPOOL_SLOTS)
            continue;
        const bool has_logs = link->logs.file && link->logs.job == job;
        if (!best || has_logs)
            best = link;
        if (has_logs)
            break;
    }
    if (best)
        list_remove(&best->queue);
    return best;
}

bool links_expire(struct runners *runners, uint64_t now)
{
    list_each (&runners->idle, link, struct runner_link, queue)
        if (now - link->idle_since_ns >= IDLE_TIME)
            link_retire(link);
    return !list_empty(&runners->idle);
}

/* It may have noted the end just before it died. */
static void examine(void *data)
{
    struct file_work *task = data;
    const struct runner_attempt *attempt = &task->attempt;
    task->locked = link_files_locked(task->runners, task->name);
    if (task->locked || !attempt->serial)
        return;
    struct spool_contents *contents = link_files_read(task->runners, task->name, NULL, false);
    struct spool_record *record = &contents->slots[attempt->slot];
    if (record->serial != attempt->serial) {
        *record = (struct spool_record){.kind = SPOOL_STARTED,
                                        .serial = attempt->serial,
                                        .identity.job = attempt->logs[RUNNER_STDOUT].job};
        memcpy(record->outcome.logs, attempt->logs, sizeof attempt->logs);
    }
    if (record->kind == SPOOL_ENDED) {
        task->outcome = record->outcome;
        task->outcome.background = 0;
    } else {
        link_files_salvage(task->runners, contents, attempt->slot, &task->outcome);
        if (record->started_ns)
            task->outcome.duration_ns = clock_now() - record->started_ns;
    }
    free(contents);
}

static void on_dying_timer(uv_timer_t *timer)
{
    struct runners *runners = timer->data;
    for (struct runner_link *link;
         (link = list_pop_front(&runners->dying, struct runner_link, queue));)
        link_await_exit(link);
}

static void bury(struct runner_link *link, struct runner_outcome *outcome)
{
    struct runners *runners = link->runners;
    link->state = LINK_GONE;
    if (runners->recovering) {
        recovery_settle(runners);
    } else if (link->attempt) {
        if (link->refusal) {
            outcome->end = RUNNER_NOT_STARTED;
            text_copy(outcome->message, sizeof outcome->message, link->refusal);
        }
        attempt_end(link->attempt, outcome);
    } else {
        job_background_gone(link, "");
        link_collect(link);
    }
}

static void on_examined(void *data)
{
    struct file_work *task = data;
    struct runners *runners = task->runners;
    if (!runners->closing && !task->locked) {
        bury(task->link, &task->outcome);
    } else if (!runners->closing) {
        list_push_back(&runners->dying, &task->link->queue);
        if (!uv_is_active((uv_handle_t *)&runners->dying_timer))
            (void)uv_timer_start(&runners->dying_timer, on_dying_timer, LOCK_RETRY_MILLISECONDS, 0);
    }
    free(task);
}

void link_await_exit(struct runner_link *link)
{
    watch_close(&link->channel);
    list_remove(&link->queue);
    link->state = LINK_DYING;
    link->logs = (struct log_pair){0}; /* where they end is no longer known */
    struct file_work *task = file_work_create(link);
    if (link->attempt)
        task->attempt = *link->attempt;
    runners_offload(link->runners, examine, on_examined, task);
}

static bool hear_hello(struct runner_link *link, const struct channel_message *message)
{
    if (message->type != MESSAGE_HELLO || message->size != sizeof(struct hello))
        return false;
    struct hello hello = *(const struct hello *)message->body;
    if (!spool_record_sound(&hello.latest))
        return false;
    link->hello = mem_copy(&hello, sizeof hello);
    watch_listen(link->channel, false); /* the rest waits until its attempt has an owner */
    recovery_settle(link->runners);
    return true;
}

static bool hear_of_attempt(struct runner_link *link, const struct channel_message *message)
{
    struct runner_attempt *attempt = link->attempt;
    const struct runner_events *events = attempt->events;
    if (message->type == MESSAGE_ENDED && message->size == sizeof(struct runner_outcome)) {
        struct runner_outcome outcome = *(const struct runner_outcome *)message->body;
        if (outcome.end >= RUNNER_END_COUNT)
            return false;
        attempt_end(attempt, &outcome);
    } else if (message->type == MESSAGE_OUTPUT &&
               message->size == RUNNER_STREAMS * sizeof(uint64_t)) {
        for (size_t i = 0; i < RUNNER_STREAMS; i++)
            attempt->logs[i].size = ((const uint64_t *)message->body)[i];
        if (attempt->data && events->output)
            events->output(attempt->data, attempt->logs);
    } else if (message->type == MESSAGE_HELD) {
        if (attempt->data && events->held)
            events->held(attempt->data, message->body);
    } else if (message->type == MESSAGE_REFUSED && !link->refusal) {
        link->refusal = mem_text(message->body);
    } else {
        return false;
    }
    return true;
}

/* False for a message that makes no sense in the link's state. */
static bool hear(struct runner_link *link, const struct channel_message *message)
{
    if (link->state == LINK_GREETING)
        return hear_hello(link, message);
    if (link->state == LINK_BUSY)
        return hear_of_attempt(link, message);
    if (link->state == LINK_HOLDING && message->type == MESSAGE_CLEAR) {
        link_rest(link);
        return true;
    }
    if (link->state == LINK_STOPPING && message->type == MESSAGE_STOPPED) {
        /* It may be left with processes that it can't kill, so it isn't used again. */
        job_background_gone(link, message->body);
        link_retire(link);
        return true;
    }
    return link->state == LINK_STOPPING && message->type == MESSAGE_CLEAR;
}

static void on_heard(void *owner, const struct channel_message *message)
{
    struct runner_link *link = owner;
    if (message && hear(link, message))
        return;
    if (link->attempt && !link->attempt->sent)
        watch_close(&link->channel); /* the attempt's preparation finds it so */
    else
        link_await_exit(link);
}

void link_connect(struct runner_link *link, int socket)
{
    link->channel = watch_open(link->runners, socket, on_heard, link);
}
