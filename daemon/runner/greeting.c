/*
 * Connects to an earlier daemon's runners, a few at a time.
 *
 * There may be more of them than this daemon has descriptors for. Those beyond its budget are
 * detached: the connection is closed, the runner carries on as it does with no daemon, and it is
 * greeted again every second, to be told of a cancel or to be found gone.
 */
#include "runner/internal.h"

enum {
    MOST_GREETINGS = 4, /* each may take two descriptors of the reserve */
    VISIT_MILLISECONDS = 1000
};

static void greet_next(struct runners *runners);

static void greet_again(void *link)
{
    greeting_enqueue(link);
}

static void retry(void *data)
{
    struct runner_link *link = data;
    link->runners->greetings--;
    greeting_enqueue(link);
}

static void greet_next(struct runners *runners)
{
    while (runners->greetings < MOST_GREETINGS && !list_empty(&runners->ungreeted)) {
        struct runner_link *link = list_pop_front(&runners->ungreeted, struct runner_link, queued);
        const int socket = link_open_socket(link->journal, false);
        if (socket >= 0) {
            runners->greetings++;
            link->greeting = true;
            link->state = LINK_GREETING;
            link_connect(link, socket);
        } else if (is_shortage(errno)) {
            struct error error;
            error_format_system(&error, errno, "cannot reach an earlier daemon's runner");
            runners_note_shortage(runners, error.message);
            runners->greetings++;
            runners_later(runners, RETRY_MILLISECONDS, retry, link);
        } else {
            link_await_exit(link);
        }
    }
}

void greeting_enqueue(struct runner_link *link)
{
    link->state = LINK_DETACHED;
    list_push_back(&link->runners->ungreeted, &link->queued);
    greet_next(link->runners);
}

void greeting_end(struct runner_link *link)
{
    if (!link->greeting)
        return;
    link->greeting = false;
    link->runners->greetings--;
    greet_next(link->runners);
}

void greeting_detach_if_short(struct runner_link *link)
{
    const struct descriptor_budget budget = descriptor_budget();
    if (link->runners->watches > budget.most_helpers ||
        watch_socket(link->channel) >= budget.helpers_below)
        watch_close(&link->channel);
}

void greeting_resume(struct runner_link *link)
{
    if (link->channel) {
        link->state = link->attempt ? LINK_BUSY : LINK_HOLDING;
        watch_listen(link->channel, true);
    } else {
        link->state = LINK_DETACHED;
        runners_later(link->runners, VISIT_MILLISECONDS, greet_again, link);
    }
}

void greeting_hear_again(struct runner_link *link, struct hello *hello)
{
    struct local_attempt *attempt = link->attempt;
    struct runner_outcome *outcome = &hello->latest.outcome;
    const bool running = hello->latest.kind == SPOOL_STARTED;
    if (running && attempt->base.cancelled && outcome->end != RUNNER_CANCELLED)
        local_backend.cancel(&attempt->base);
    if (running)
        greeting_detach_if_short(link);
    greeting_resume(link);
    greeting_end(link);
    if (running)
        return;
    if (!hello->holds_background)
        outcome->background = 0;
    local_attempt_end(attempt, outcome);
}
