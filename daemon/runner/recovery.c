/*
 * Takes over from an earlier daemon. Each spool file's runner either says hello or lets go of its
 * lock; after that it can start nothing more, so the spool tells everything that it ever started.
 */

#include "base/log.h"
#include "base/mem.h"
#include "runner/internal.h"

enum {
    OVERDUE_MILLISECONDS = 5000,
    /* The slot of a stand-in for attempts that damage may have hidden. */
    NO_SLOT = SPOOL_SLOTS
};

static void adopt_record(struct journal *journal, const struct spool_record *record,
                         const struct attempt_backend *backend)
{
    struct runner_attempt *attempt =
        runner_attempt_create(journal->runners, backend, &(struct runner_command){0}, NULL);
    attempt->record = *record;
    attempt->record.identity.uid = journal->uid;
    for (size_t i = 0; i < RUNNER_STREAMS; i++)
        attempt->record.outcome.logs[i].job = record->identity.job;
    /* A runner that is stopping its command must not be told again, which would end the grace. */
    attempt->cancelled = record->outcome.end == RUNNER_CANCELLED;
    attempt->journal = journal;
    list_push_back(&journal->attempts, &attempt->siblings);
    mem_check(vec_push(&journal->runners->adopted, attempt));
}

void journal_adopt(struct journal *journal, const struct spool_contents *contents,
                   const struct attempt_backend *backend)
{
    for (uint32_t slot = 0; slot < SPOOL_SLOTS; slot++)
        if (contents->slots[slot].kind != SPOOL_BLANK)
            adopt_record(journal, &contents->slots[slot], backend);
    if (contents->may_hide_attempts)
        adopt_record(journal, &(struct spool_record){.kind = SPOOL_ENDED, .slot = NO_SLOT},
                     backend);
}

static int by_identity(const void *left, const void *right)
{
    const struct runner_identity *a = &(*(struct runner_attempt *const *)left)->record.identity;
    const struct runner_identity *b = &(*(struct runner_attempt *const *)right)->record.identity;
    if (a->job != b->job)
        return a->job < b->job ? -1 : 1;
    const int order = memcmp(a->task, b->task, sizeof a->task);
    return order ? order : (a->attempt > b->attempt) - (a->attempt < b->attempt);
}

static void announce_unaccounted(const struct runners *runners, struct runner_attempt *stand_in)
{
    char *damage = mem_printf("a damaged spool file may hide commands that have run already; it is "
                              "kept as %s",
                              journal_path(stand_in->journal, ".damaged").text);
    if (runners->events.unaccounted)
        runners->events.unaccounted(runners->context, stand_in, stand_in->journal->uid, damage);
    else
        runner_attempt_release(stand_in);
    free(damage);
}

static void announce(const struct runners *runners, struct runner_attempt *attempt)
{
    const struct spool_record *record = &attempt->record;
    const bool running = record->kind == SPOOL_STARTED;
    const struct runner_found found = {.identity = record->identity,
                                       .note = record->note,
                                       .note_size = record->note_size,
                                       .started_unix_ns = record->outcome.started_unix_ns,
                                       .elapsed_ns = running ? clock_now() - record->started_ns : 0,
                                       .running = running};
    attempt->data = runners->events.found(runners->context, attempt, &found);
    const struct runner_log *logs = record->outcome.logs;
    if (!running)
        runner_attempt_report_end(attempt);
    else if (!attempt->data)
        runner_attempt_cancel(attempt);
    else if (logs[RUNNER_STDOUT].size || logs[RUNNER_STDERR].size)
        runner_attempt_report_output(attempt);
}

void runners_announce(struct runners *runners)
{
    if (runners->adopted.count)
        qsort((void *)runners->adopted.items, runners->adopted.count,
              sizeof(struct runner_attempt *), by_identity);
    vec_each (&runners->adopted, attempt)
        ((*attempt)->record.slot == NO_SLOT ? announce_unaccounted : announce)(runners, *attempt);
    vec_fini(&runners->adopted);
}

static void settle(void *data)
{
    struct runners *runners = data;
    if (--runners->unsettled)
        return;
    list_each (&runners->links, link, struct runner_link, all) {
        link->job = link->hello->latest.identity.job;
        free(link->hello);
        link->hello = NULL;
        greeting_resume(link);
    }
    runners_announce(runners);
    runners->events.recovered(runners->context, runners->damage.data);
}

void recovery_adopt(struct runner_link *link, struct spool_contents *contents)
{
    struct runners *runners = link->runners;
    struct journal *journal = link->journal;
    const struct spool_record *live = link->hello ? &link->hello->latest : NULL;
    const bool holds_background = link->hello && link->hello->holds_background;
    if (contents->damaged)
        buffer_printf(&runners->damage, "%s%u records of a spool file are lost; it is kept as %s",
                      runners->damage.size ? "; " : "", contents->damaged,
                      journal_path(journal, ".damaged").text);
    journal_adopt(journal, contents, &local_backend);
    list_each (&journal->attempts, attempt, struct local_attempt, base.siblings) {
        struct spool_record *record = &attempt->base.record;
        if (record->kind == SPOOL_STARTED && spool_is_live_slot(live, record->slot)) {
            attempt->sent = true;
            attempt->link = link;
            link->attempt = attempt;
        } else {
            record->kind = SPOOL_ENDED;
        }
        if (!holds_background)
            record->outcome.background = 0;
    }
    if (link->attempt)
        greeting_detach_if_short(link);
    greeting_end(link);
    if (!link->attempt && !holds_background)
        link_retire(link);
    settle(runners);
}

static void approach(void *context, struct journal *journal)
{
    struct runners *runners = context;
    struct runner_link *link = link_create(journal);
    link->adopted = true;
    runners->unsettled++;
    greeting_enqueue(link);
}

static void on_overdue(void *data)
{
    const struct runners *runners = data;
    list_each (&runners->links, link, struct runner_link, all)
        if (runners->unsettled && !link->hello && link->state != LINK_DETACHED)
            log_warning("no command starts until the runner that holds %s answers or ends",
                        journal_path(link->journal, ".spool").text);
}

void runners_recover(struct runners *runners, const struct runner_events *events, void *context)
{
    runners->events = *events;
    runners->context = context;
    runners->unsettled = 1; /* so that `recovered` comes from the loop, even with no spools */
    journals_find(runners, runners->spool_dir, approach, runners);
    if (runners->unsettled > 1)
        runners_later(runners, OVERDUE_MILLISECONDS, on_overdue, runners);
    runners_later(runners, 0, settle, runners);
}
