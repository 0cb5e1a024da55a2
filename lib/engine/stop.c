/* Failures, and stopping a run. */
#include "engine/activity.h"

#include "base/mem.h"
#include "engine/replay.h"
#include "engine/task.h"

static void enforce_stop(struct run *run)
{
    const enum stop level = run->stop_asked;
    if (level <= atomic_load(&run->stop))
        return;
    atomic_store(&run->stop, (uint8_t)level);
    atomic_fetch_or(&run->attention, ATTEND_STOP);
    for (unsigned tolerance = 0; tolerance < level; tolerance++)
        atomic_store(&run->stopping[tolerance], true);
    list_each (&run->waiting, activity, struct activity, link)
        if (level > site_tolerance(&activity->site))
            activity_interrupt(activity);
}

void run_obey_owner(struct run *run)
{
    enforce_stop(run);
    gate_pause(run, run->pause_asked && run->stop_asked <= STOP_FAILED);
}

/* The owner hears of a stop before any thread can see it, and so before what follows from it. */
static void ask_to_stop(struct run *run, enum stop level, bool tell_owner)
{
    pthread_mutex_lock(&run->lock);
    if (level > run->stop_asked) {
        if (run->stop_asked == STOP_NONE)
            atomic_store(&run->cancelled_first, level != STOP_FAILED);
        run->stop_asked = level;
        struct letter *letter = &run->stopped[level - 1];
        letter->message =
            (struct message){.kind = MESSAGE_STOPPED, .run = run, .data = run->data, .stop = level};
        if (tell_owner)
            engine_post(run->engine, letter);
    }
    if (replay_has_caught_up(run))
        enforce_stop(run);
    pthread_mutex_unlock(&run->lock);
}

void run_stop(struct run *run, enum stop level)
{
    ask_to_stop(run, level, run->tells_of_stops);
}

void run_repeat_stop(struct run *run, enum stop level)
{
    if (!run_proxy(run))
        ask_to_stop(run, level, false);
}

void run_cancel(struct run *run)
{
    if (run_proxy(run)) {
        run_proxy(run)->cancel(run);
        return;
    }
    const bool held = run_try_hold(run);
    if (!held && run->started)
        return;
    ask_to_stop(run, atomic_exchange(&run->cancelled, true) ? STOP_ABORTED : STOP_CANCELLED, false);
    gate_open(run);
    run_close(run);
    if (held)
        run_drop(run);
}

static struct failure *failure_create(const struct site *site, const char *message)
{
    char path[FAILURE_PATH_SIZE];
    site_short_path(site, path, sizeof path);
    const size_t path_size = strlen(path) + 1, message_size = strlen(message) + 1;
    struct failure *failure = mem_must(malloc(sizeof *failure + path_size + message_size));
    char *texts = (char *)(failure + 1);
    struct run *run = site->frame->run;
    *failure = (struct failure){
        .letter.message = {.kind = MESSAGE_FAILURE,
                           .run = run,
                           .data = run->data,
                           .failure = {memcpy(texts, path, path_size),
                                       memcpy(texts + path_size, message, message_size)},
                           .top = frame_top(site->frame, site->task)}};
    return failure;
}

static void keep_failure(struct run *run, struct failure *failure, bool repeatable)
{
    pthread_mutex_lock(&run->lock);
    *(run->failures ? &run->last_failure->next : &run->failures) = failure;
    run->last_failure = failure;
    mem_check(map_put(&run->failed, MAP_TEXT(failure->letter.message.failure.path), failure));
    if (run->recorded && !repeatable)
        engine_post(run->engine, &failure->letter);
    pthread_mutex_unlock(&run->lock);
}

void run_fail(const struct site *site, const char *message, bool repeatable)
{
    struct run *run = site->frame->run;
    const uint64_t count = atomic_fetch_add(&run->failure_count, 1) + 1;
    if (count <= FAILURES_KEPT || !site->frame->parent)
        keep_failure(run, failure_create(site, message), repeatable);
    if (count == run->max_fails)
        run_stop(run, STOP_FAILED);
}

void run_forget_failures(struct run *run)
{
    for (struct failure *failure = run->failures, *next; failure; failure = next) {
        next = failure->next;
        engine_recall(run->engine, &failure->letter);
        free(failure);
    }
    map_fini(&run->failed);
}
