/* Spool files as the daemon handles them: their names, slots, and what they say after a crash. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/internal.h"

/* Takes the stem. The daemon chose that name, so unlike the file's content it can be trusted. */
static struct journal *journal_named(struct runners *runners, char *stem)
{
    struct journal *journal = mem_new(struct journal);
    *journal = (struct journal){.runners = runners, .stem = stem, .fd = -1};
    char *rest;
    journal->uid = (uint32_t)strtoul(strrchr(stem, '/') + 1, &rest, 10);
    journal->from_this_boot = *rest == '-' && strtoull(rest + 1, NULL, 16) == runners->boot;
    list_push_back(&runners->journals, &journal->all);
    return journal;
}

struct journal *journal_create(struct runners *runners, const char *folder, uint32_t uid)
{
    return journal_named(runners, mem_printf("%s/%" PRIu32 "-%016" PRIx64 "-%016" PRIx64, folder,
                                             uid, runners->boot, runner_log_new_file()));
}

void journal_destroy(struct journal *journal)
{
    list_remove(&journal->all);
    io_close(&journal->fd);
    free(journal->stem);
    free(journal);
}

struct runner_path journal_path(const struct journal *journal, const char *suffix)
{
    struct runner_path path;
    (void)snprintf(path.text, sizeof path.text, "%s%s", journal->stem, suffix);
    return path;
}

void journals_find(struct runners *runners, const char *folder,
                   void (*found)(void *context, struct journal *journal), void *context)
{
    const int fd = open_patiently(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing && errno == ENOENT)
        return;
    if (!listing) {
        struct error error;
        error_format_system(&error, errno, "cannot read %s", folder);
        runners_give_up(error.message);
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *suffix = strchrnul(entry->d_name, '.');
        struct journal *journal = journal_named(
            runners, mem_printf("%s/%.*s", folder, (int)(suffix - entry->d_name), entry->d_name));
        if (strcmp(suffix, ".spool") == 0) {
            found(context, journal);
            continue;
        }
        if (strcmp(suffix, ".new") == 0 || (strcmp(suffix, ".socket") == 0 &&
                                            access(journal_path(journal, ".spool").text, F_OK) < 0))
            (void)unlink(journal_path(journal, suffix).text);
        journal_destroy(journal);
    }
    (void)closedir(listing);
}

/* A spool gets its name only when it is whole, so a crash leaves nothing that looks damaged. */
bool journal_create_file(struct journal *journal, struct error *error)
{
    const struct runner_path draft = journal_path(journal, ".new");
    journal->fd = spool_create(draft.text, error);
    return journal->fd >= 0 && (rename(draft.text, journal_path(journal, ".spool").text) == 0 ||
                                error_system(error, errno, "cannot rename %s", draft.text));
}

void journal_delete_files(const struct journal *journal)
{
    (void)unlink(journal_path(journal, ".socket").text);
    (void)unlink(journal_path(journal, ".spool").text);
    (void)unlink(journal_path(journal, ".new").text);
}

static void delete_files(void *journal)
{
    journal_delete_files(journal);
}

static void on_deleted(void *journal)
{
    journal_destroy(journal);
}

void journal_close(struct journal *journal)
{
    journal->closed = true;
    if (list_empty(&journal->attempts))
        runners_offload(journal->runners, delete_files, on_deleted, NULL, journal);
}

bool journal_has_room(const struct journal *journal)
{
    return memchr(journal->taken_slots, false, SPOOL_SLOTS) != NULL;
}

void journal_add(struct journal *journal, struct runner_attempt *attempt)
{
    bool *taken = memchr(journal->taken_slots, false, SPOOL_SLOTS);
    *taken = true;
    attempt->record.slot = (uint32_t)(taken - journal->taken_slots);
    attempt->journal = journal;
    list_push_back(&journal->attempts, &attempt->siblings);
}

void journal_remove(struct runner_attempt *attempt)
{
    struct journal *journal = attempt->journal;
    const uint32_t slot = attempt->record.slot;
    if (!journal)
        return;
    attempt->journal = NULL;
    list_remove(&attempt->siblings);
    if (journal->closed)
        journal_close(journal);
    else if (slot < SPOOL_SLOTS)
        journal->taken_slots[slot] = false;
}

static void keep_damaged(const struct journal *journal, const void *bytes, size_t size,
                         unsigned damaged)
{
    const struct runner_path kept = journal_path(journal, ".damaged");
    struct error error;
    if (access(kept.text, F_OK) != 0 && !io_replace_file(kept.text, bytes, size, 0600, &error))
        log_error("cannot keep a damaged spool file: %s", error.message);
    log_error("a spool file is damaged: %u of its %d records are lost, and the rest recovered; it "
              "is kept as %s",
              damaged, 2 * SPOOL_SLOTS, kept.text);
}

/* Its output reaches to the end of the file, or to where a later attempt's begins. */
static uint64_t output_on_disk(const struct journal *journal, const struct spool_contents *contents,
                               const struct spool_record *start, enum runner_stream stream)
{
    const struct runner_log *log = &start->outcome.logs[stream];
    const char *folder = journal->runners->log_dir;
    struct stat status;
    if (stat(runner_log_path(folder, start->identity.job, log->file).text, &status) < 0)
        return 0;
    uint64_t end = (uint64_t)status.st_size;
    for (size_t slot = 0; slot < SPOOL_SLOTS; slot++) {
        const struct spool_record *later = &contents->slots[slot];
        if (later->kind != SPOOL_BLANK && later->serial > start->serial &&
            later->outcome.logs[stream].file == log->file)
            end = MIN(end, later->outcome.logs[stream].offset);
    }
    return end > log->offset ? end - log->offset : 0;
}

void journal_mark_lost(const struct journal *journal, struct spool_contents *contents,
                       uint32_t slot)
{
    struct spool_record *start = &contents->slots[slot];
    struct runner_outcome *outcome = &start->outcome;
    outcome->end = RUNNER_LOST;
    outcome->exit_code = -1;
    text_copy(outcome->message, sizeof outcome->message,
              contents->damaged_slots[slot] ? SPOOL_END_DAMAGED : "lost: its runner was killed");
    for (enum runner_stream i = 0; i < RUNNER_STREAMS; i++) {
        outcome->logs[i].size = output_on_disk(journal, contents, start, i);
        outcome->logs[i].checked = 0;
    }
}

/* Spools are never synced, so after a reboot damage is to be expected and no record is sure. */
static void distrust(struct spool_contents *contents)
{
    contents->damaged = 0;
    contents->may_hide_attempts = false;
    for (uint32_t slot = 0; slot < SPOOL_SLOTS; slot++)
        if (contents->slots[slot].kind != SPOOL_BLANK)
            spool_record_mark_rebooted(&contents->slots[slot]);
}

struct spool_contents *journal_read(struct journal *journal, const struct spool_record *live)
{
    char *bytes = mem_must(malloc(SPOOL_SIZE));
    journal->fd = open(journal_path(journal, ".spool").text, O_RDWR | O_CLOEXEC);
    const ssize_t got = journal->fd < 0 ? -1 : io_read_at(journal->fd, bytes, SPOOL_SIZE, 0);
    if (got < 0 && is_shortage(errno)) {
        io_close(&journal->fd);
        free(bytes);
        return NULL;
    }
    const size_t size = got > 0 ? (size_t)got : 0;
    struct spool_contents *contents = mem_new(struct spool_contents);
    spool_parse(bytes, size, live, contents);
    for (uint32_t slot = 0; slot < SPOOL_SLOTS; slot++)
        if (contents->slots[slot].kind == SPOOL_STARTED && !spool_is_live_slot(live, slot))
            journal_mark_lost(journal, contents, slot);
    if (!journal->from_this_boot)
        distrust(contents);
    if (contents->damaged)
        keep_damaged(journal, bytes, size, contents->damaged);
    free(bytes);
    return contents;
}
