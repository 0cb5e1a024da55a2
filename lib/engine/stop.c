/* Failures, and stopping a run. */
#include "engine/activity.h"

#include "base/mem.h"
#include "engine/offload.h"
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
    offload_steer(run);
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
        for (unsigned tolerance = 0; tolerance < level; tolerance++)
            atomic_store(&run->stopping_recorded[tolerance], true);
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
    ask_to_stop(run, level, false);
}

void run_cancel(struct run *run)
{
    const bool held = run_try_hold(run);
    if (!held && run->started)
        return;
    ask_to_stop(run, atomic_exchange(&run->cancelled, true) ? STOP_ABORTED : STOP_CANCELLED, false);
    gate_open(run);
    run_close(run);
    if (held)
        run_drop(run);
}

static void keep_failure(struct run *run, struct run_failure given, uint32_t top, bool repeatable)
{
    const size_t path_size = strlen(given.path) + 1, message_size = strlen(given.message) + 1;
    struct failure *failure = mem_must(malloc(sizeof *failure + path_size + message_size));
    char *texts = (char *)(failure + 1);
    *failure = (struct failure){
        .letter.message = {.kind = MESSAGE_FAILURE,
                           .run = run,
                           .data = run->data,
                           .failure = {memcpy(texts, given.path, path_size),
                                       memcpy(texts + path_size, given.message, message_size)},
                           .top = top}};
    pthread_mutex_lock(&run->lock);
    *(run->failures ? &run->last_failure->next : &run->failures) = failure;
    run->last_failure = failure;
    mem_check(map_put(&run->failed, MAP_TEXT(given.path), failure));
    if (run->recorded && !repeatable)
        engine_post(run->engine, &failure->letter);
    pthread_mutex_unlock(&run->lock);
}

static bool has_failed(struct run *run, const char *path)
{
    pthread_mutex_lock(&run->lock);
    const bool known = map_get(&run->failed, MAP_TEXT(path)) != NULL;
    pthread_mutex_unlock(&run->lock);
    return known;
}

void run_fail_at(struct run *run, struct run_failure failure, uint32_t top, bool repeatable)
{
    /* Work whose worker process was lost is evaluated again, and meets its failures again. */
    if (run->remote && has_failed(run, failure.path))
        return;
    const uint64_t count = atomic_fetch_add(&run->failure_count, 1) + 1;
    if (count <= FAILURES_KEPT || !strchr(failure.path, '/'))
        keep_failure(run, failure, top, repeatable);
    if (count == run->max_fails)
        run_stop(run, STOP_FAILED);
}

void run_fail(const struct site *site, const char *message, bool repeatable)
{
    char path[FAILURE_PATH_SIZE];
    site_short_path(site, path, sizeof path);
    run_fail_at(site->frame->run, (struct run_failure){path, message, false},
                frame_top(site->frame, site->task), repeatable);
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
