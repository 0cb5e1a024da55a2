/* Failures, and stopping a run. */
#include "engine/activity.h"

#include "base/mem.h"
#include "engine/task.h"

/* Room for any one name with its indices, so that only deep paths are cut. */
enum {
    PATH_SIZE = GRAPH_MAX_NAME + SHORT_PATH
};

void run_stop(struct run *run, enum stop level)
{
    pthread_mutex_lock(&run->lock);
    if (level > atomic_load(&run->stop)) {
        atomic_store(&run->stop, (uint8_t)level);
        atomic_fetch_or(&run->attention, ATTEND_STOP);
        for (unsigned tolerance = 0; tolerance < level; tolerance++)
            atomic_store(&run->stopping[tolerance], true);
        list_each (&run->waiting, activity, struct activity, link)
            if (level > site_tolerance(&activity->site))
                activity_interrupt(activity);
    }
    pthread_mutex_unlock(&run->lock);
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
    run_stop(run, atomic_exchange(&run->cancelled, true) ? STOP_ABORTED : STOP_CANCELLED);
    gate_open(run);
    run_close(run);
    if (held)
        run_drop(run);
}

static struct failure *failure_create(const struct site *site, const char *message)
{
    char path[PATH_SIZE];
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
    if (count == run->max_fails && !atomic_load(&run->lenient))
        run_stop(run, STOP_FAILED);
}

/* This clears the flag and then reads the count, and run_fail() does the reverse, so at least one
 * of them stops the run. */
bool run_set_lenient(struct run *run, bool lenient)
{
    if (run_proxy(run) || !run->max_fails)
        return false;
    atomic_store(&run->lenient, lenient);
    if (!lenient && atomic_load(&run->failure_count) >= run->max_fails && run_try_hold(run)) {
        run_stop(run, STOP_FAILED);
        run_drop(run);
    }
    return true;
}

const char *run_failed_before(const struct site *site)
{
    char path[PATH_SIZE];
    site_short_path(site, path, sizeof path);
    return map_get(&site->frame->run->replayed, MAP_TEXT(path));
}

void run_forget_failures(struct run *run)
{
    for (struct failure *failure = run->failures, *next; failure; failure = next) {
        next = failure->next;
        engine_recall(run->engine, &failure->letter);
        free(failure);
    }
    map_fini(&run->failed);
    map_each (&run->replayed, entry)
        free(entry->value);
    map_fini(&run->replayed);
}
