/*
 * Takes over from an earlier daemon. Each spool file's runner either says hello or lets go of its
 * lock; after that it can start nothing more, so the spool tells everything that it ever started.
 */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/internal.h"

enum {
    OVERDUE_MILLISECONDS = 5000
};

struct finding {
    struct runner_attempt *attempt;
    const struct spool_record *record;
    bool running;
};

struct recovery {
    VEC(struct spool_contents *) spools;
    VEC(struct finding) findings;
    struct buffer damage;
};

/* A spool's name is UID-BOOT-RANDOM. The daemon chose it, so unlike the content it is sure. */
static uint32_t uid_in(const char *name)
{
    return (uint32_t)strtoul(name, NULL, 10);
}

static bool from_this_boot(const struct runner_link *link)
{
    const char *dash = strchr(link->name, '-');
    return dash && strtoull(dash + 1, NULL, 16) == link->runners->boot;
}

static void conclude(const struct runner_link *link, struct spool_contents *contents, uint32_t slot)
{
    struct spool_record *record = &contents->slots[slot];
    struct runner_outcome outcome = record->outcome;
    if (record->kind == SPOOL_STARTED)
        link_files_salvage(link->runners, contents, slot, &outcome);
    if (!from_this_boot(link)) {
        outcome.end = RUNNER_REBOOTED;
        text_copy(outcome.message, sizeof outcome.message, "the machine was restarted");
    }
    if (!link->hello || !link->hello->holds_background)
        outcome.background = 0;
    record->outcome = outcome;
}

static void read_spool(struct recovery *recovery, struct runner_link *link)
{
    const struct spool_record *live = link->hello ? &link->hello->latest : NULL;
    struct spool_contents *contents =
        link_files_read(link->runners, link->name, live, !from_this_boot(link));
    mem_check(vec_push(&recovery->spools, contents));
    if (contents->damaged)
        buffer_printf(&recovery->damage, "%s%u records of a spool file are lost; it is kept as %s",
                      recovery->damage.size ? "; " : "", contents->damaged,
                      link_path(link->runners, link->name, ".damaged").text);
    for (uint32_t slot = 0; slot < SPOOL_SLOTS; slot++) {
        struct spool_record *record = &contents->slots[slot];
        if (record->kind == SPOOL_BLANK)
            continue;
        record->identity.uid = link->uid;
        const struct finding finding = {.attempt = attempt_create(link, slot, record->serial),
                                        .record = record,
                                        .running = live && live->kind == SPOOL_STARTED &&
                                                   live->slot == slot};
        finding.attempt->sent = true;
        for (size_t i = 0; i < RUNNER_STREAMS; i++) {
            finding.attempt->logs[i] = record->outcome.logs[i];
            finding.attempt->logs[i].job = record->identity.job;
        }
        if (finding.running)
            link->attempt = finding.attempt;
        else
            conclude(link, contents, slot);
        mem_check(vec_push(&recovery->findings, finding));
    }
}

static void resume(struct runner_link *link)
{
    if (link->hello)
        link->job = link->hello->latest.identity.job;
    if (link->hello && (link->attempt || link->hello->holds_background)) {
        link->state = link->attempt ? LINK_BUSY : LINK_HOLDING;
        watch_listen(link->channel, true);
    } else {
        link_retire(link);
    }
}

int runner_identity_compare(const struct runner_identity *a, const struct runner_identity *b)
{
    if (a->job != b->job)
        return a->job < b->job ? -1 : 1;
    const int order = memcmp(a->task, b->task, sizeof a->task);
    return order ? order : (a->attempt > b->attempt) - (a->attempt < b->attempt);
}

static int by_identity(const void *left, const void *right)
{
    return runner_identity_compare(&((const struct finding *)left)->record->identity,
                                   &((const struct finding *)right)->record->identity);
}

static void announce(const struct runners *runners, const struct finding *finding)
{
    const struct spool_record *record = finding->record;
    const struct runner_found found = {.identity = record->identity,
                                       .note = record->note,
                                       .note_size = record->note_size,
                                       .started_unix_ns = record->outcome.started_unix_ns,
                                       .elapsed_ns =
                                           finding->running ? clock_now() - record->started_ns : 0,
                                       .running = finding->running};
    struct runner_attempt *attempt = finding->attempt;
    attempt->data = runners->events.found(runners->context, attempt, &found);
    struct runner_outcome outcome = record->outcome;
    if (!finding->running)
        attempt_end(attempt, &outcome);
    else if (!attempt->data)
        runner_attempt_cancel(attempt);
}

void recovery_settle(struct runners *runners)
{
    if (--runners->unsettled)
        return;
    struct recovery recovery = {0};
    list_each (&runners->links, link, struct runner_link, all) {
        read_spool(&recovery, link);
        resume(link);
    }
    runners->recovering = false;
    (void)uv_timer_stop(&runners->recovery_timer);
    if (recovery.findings.count)
        qsort(recovery.findings.items, recovery.findings.count, sizeof(struct finding),
              by_identity);
    vec_each (&recovery.findings, finding)
        announce(runners, finding);
    runners->events.recovered(runners->context, recovery.damage.data);
    vec_each (&recovery.spools, contents)
        free(*contents);
    vec_fini(&recovery.spools);
    vec_fini(&recovery.findings);
    buffer_fini(&recovery.damage);
}

static void approach(struct runners *runners, const char *name)
{
    struct runner_link *link = link_create(runners, uid_in(name), name);
    runners->unsettled++;
    const int socket = link_files_connect(runners, name);
    if (socket < 0) {
        link_await_exit(link);
        return;
    }
    link->state = LINK_GREETING;
    link_connect(link, socket);
}

static void consider(struct runners *runners, const char *file)
{
    char name[sizeof(((struct runner_link *)0)->name)];
    text_copy(name, sizeof name, file);
    char *dot = strchr(name, '.');
    if (!dot)
        return;
    *dot = '\0';
    const char *suffix = file + (dot - name);
    if (strcmp(suffix, ".spool") == 0)
        approach(runners, name);
    else if (strcmp(suffix, ".new") == 0 ||
             (strcmp(suffix, ".socket") == 0 &&
              access(link_path(runners, name, ".spool").text, F_OK) != 0))
        (void)unlink(link_path(runners, name, suffix).text);
}

static void on_overdue(uv_timer_t *timer)
{
    const struct runners *runners = timer->data;
    list_each (&runners->links, link, struct runner_link, all)
        if (link->state != LINK_GONE && !link->hello)
            log_warning("no command starts until the runner that holds %s answers or ends",
                        link_path(runners, link->name, ".spool").text);
}

static void on_listed(uv_timer_t *timer)
{
    struct runners *runners = timer->data;
    (void)uv_timer_start(timer, on_overdue, OVERDUE_MILLISECONDS, 0);
    recovery_settle(runners);
}

void runners_recover(struct runners *runners, const struct runner_events *events, void *context)
{
    runners->events = *events;
    runners->context = context;
    runners->recovering = true;
    runners->unsettled = 1;
    DIR *folder = opendir(runners->spool_dir);
    mem_check(folder != NULL); /* runners_create() has just made sure of it */
    for (const struct dirent *entry; (entry = readdir(folder));)
        consider(runners, entry->d_name);
    (void)closedir(folder);
    (void)uv_timer_start(&runners->recovery_timer, on_listed, 0, 0);
}
