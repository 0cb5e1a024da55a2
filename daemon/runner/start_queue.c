/*
 * Attempts that wait for a runner, in the order in which they came. An idle runner is taken at
 * once. New ones are launched a few at a time, so that a burst of starts neither fills the
 * launcher's socket nor holds thousands of descriptors, and none is launched for a while after a
 * shortage. So a shortage costs the same however many attempts wait.
 *
 * A shortage may be one user's alone, as the limit on processes is. So it holds up other users'
 * attempts only once a second user has met it too.
 */
#include "base/text.h"
#include "runner/internal.h"

enum {
    /* Launches that the launcher has yet to come to. Fewer leaves it idle; more gains nothing. */
    MOST_LAUNCHES = 8,
    /* Bounds how long one turn of the loop takes. */
    STARTS_IN_A_TURN = 64
};

#define EVERYBODY UINT32_MAX

static bool is_paused(const struct local_attempt *attempt)
{
    const struct start_queue *queue = &attempt->base.runners->starts;
    return queue->paused && (queue->paused_uid == EVERYBODY ||
                             queue->paused_uid == attempt->base.record.identity.uid);
}

static void end_pause(void *data)
{
    struct runners *runners = data;
    runners->starts.paused = false;
    start_queue_wake(runners);
}

/* Afterwards it tries one launch alone, so that launches don't take each other's last descriptors.
 */
static void pause_launches(struct runners *runners, uint32_t uid, const char *cause)
{
    struct start_queue *queue = &runners->starts;
    runners_note_shortage(runners, cause);
    text_copy(queue->cause, sizeof queue->cause, cause);
    if (!queue->paused)
        runners_later(runners, RETRY_MILLISECONDS, end_pause, runners);
    queue->paused_uid = queue->paused && queue->paused_uid != uid ? EVERYBODY : uid;
    queue->paused = true;
    queue->withheld = MOST_LAUNCHES - 1;
}

static bool has_descriptors(const struct runners *runners)
{
    return runners->watches + runners->starts.launching < descriptor_budget().most_helpers;
}

static struct runner_link *find_runner(const struct local_attempt *attempt)
{
    struct runners *runners = attempt->base.runners;
    struct start_queue *queue = &runners->starts;
    const struct runner_identity *identity = &attempt->base.record.identity;
    struct runner_link *link = link_take_idle(runners, identity->uid, identity->job);
    if (link || is_paused(attempt) || queue->launching + queue->withheld >= MOST_LAUNCHES ||
        !has_descriptors(runners))
        return link;
    link = link_create(journal_create(runners, runners->spool_dir, identity->uid));
    link->launching = true;
    queue->launching++;
    return link;
}

/* The first attempt has no runner. Those that have not been told why are the last in the queue. */
static void explain_wait(struct runners *runners)
{
    struct start_queue *queue = &runners->starts;
    if ((!queue->paused || queue->paused_uid != EVERYBODY) && !has_descriptors(runners)) {
        struct error error;
        error_format_system(&error, EMFILE, "cannot start another runner");
        pause_launches(runners, EVERYBODY, error.message);
    }
    if (!queue->paused)
        return;
    if (queue->paused_uid == EVERYBODY) /* the idle runners hold what is short */
        (void)links_expire(runners, UINT64_MAX);
    for (struct list *link = queue->waiting.previous; link != &queue->waiting;
         link = link->previous) {
        struct local_attempt *attempt = container_of(link, struct local_attempt, queued);
        if (attempt->postponed)
            break;
        attempt->postponed = true;
        runner_attempt_report_postponed(&attempt->base, queue->cause);
    }
}

static struct local_attempt *first_unpaused(struct start_queue *queue)
{
    list_each (&queue->waiting, attempt, struct local_attempt, queued)
        if (!is_paused(attempt))
            return attempt;
    return NULL;
}

static void serve(void *data)
{
    struct runners *runners = data;
    struct start_queue *queue = &runners->starts;
    queue->awake = false;
    for (int i = 0; i < STARTS_IN_A_TURN; i++) {
        struct local_attempt *attempt =
            list_pop_front(&queue->cancelled, struct local_attempt, queued);
        if (attempt) {
            local_attempt_fail(attempt, RUNNER_CANCELLED, "cancelled");
            continue;
        }
        attempt = list_first(&queue->waiting, struct local_attempt, queued);
        struct runner_link *link = attempt ? find_runner(attempt) : NULL;
        if (attempt && !link && is_paused(attempt) && queue->paused_uid != EVERYBODY) {
            struct local_attempt *other = first_unpaused(queue);
            if (other && (link = find_runner(other)))
                attempt = other;
        }
        if (attempt && !link)
            explain_wait(runners);
        if (!link)
            return;
        list_remove(&attempt->queued);
        local_attempt_give(attempt, link);
    }
    start_queue_wake(runners);
}

void start_queue_wake(struct runners *runners)
{
    struct start_queue *queue = &runners->starts;
    if (queue->awake || (list_empty(&queue->waiting) && list_empty(&queue->cancelled)))
        return;
    queue->awake = true;
    runners_later(runners, 0, serve, runners);
}

void start_queue_add(struct local_attempt *attempt)
{
    struct runners *runners = attempt->base.runners;
    struct runner_link *link = list_empty(&runners->starts.waiting) ? find_runner(attempt) : NULL;
    if (link) {
        local_attempt_give(attempt, link);
        return;
    }
    list_push_back(&runners->starts.waiting, &attempt->queued);
    start_queue_wake(runners);
}

void start_queue_put_back(struct local_attempt *attempt, const char *cause)
{
    struct runners *runners = attempt->base.runners;
    struct start_queue *queue = &runners->starts;
    pause_launches(runners, attempt->base.record.identity.uid, cause);
    list_push_front(attempt->base.cancelled ? &queue->cancelled : &queue->waiting,
                    &attempt->queued);
    start_queue_wake(runners);
}

void start_queue_cancel(struct local_attempt *attempt)
{
    list_remove(&attempt->queued);
    list_push_back(&attempt->base.runners->starts.cancelled, &attempt->queued);
    start_queue_wake(attempt->base.runners);
}

void start_queue_end_launch(struct runner_link *link)
{
    struct start_queue *queue = &link->runners->starts;
    if (!link->launching)
        return;
    link->launching = false;
    queue->launching--;
    queue->withheld -= queue->withheld > 0;
    start_queue_wake(link->runners);
}
