#include "cluster/remote/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"

/* An entry lies within one page, so that no kill can tear its write. */
enum {
    STRIDE = 2048,
    FORMAT_VERSION = 1
};

_Static_assert(sizeof(struct journal_entry) <= STRIDE, "an entry fits its slot");

static uint64_t checksum_of(const struct journal_entry *entry)
{
    return hash_bytes(&entry->ticket, sizeof *entry - sizeof entry->checksum, FORMAT_VERSION);
}

void journal_init(struct journal *journal, const char *folder)
{
    *journal = (struct journal){.path = mem_printf("%s/attempts", folder), .fd = -1};
}

void journal_fini(struct journal *journal)
{
    io_close(&journal->fd);
    vec_fini(&journal->free);
    free(journal->path);
}

static void keep_damaged(const struct journal *journal, const struct buffer *bytes)
{
    char *kept = mem_printf("%s.damaged", journal->path);
    (void)io_replace_file(kept, bytes->data, bytes->size, 0600, NULL);
    log_error("%zu notes of commands on agents are damaged, and such commands run again; the file "
              "is kept as %s",
              journal->free.count, kept);
    free(kept);
}

void journal_load(struct journal *journal, struct journal_entries *entries)
{
    struct buffer bytes = {0};
    struct error error;
    if (access(journal->path, F_OK) == 0 &&
        !io_read_file(journal->path, SIZE_MAX / 2, &bytes, &error))
        log_error("%s", error.message);
    for (size_t at = 0; at < bytes.size; at += STRIDE, journal->slots++) {
        struct journal_entry entry = {0};
        memcpy(&entry, bytes.data + at, MIN(sizeof entry, bytes.size - at));
        if (entry.checksum == checksum_of(&entry) && entry.slot == journal->slots)
            mem_check(vec_push(&entries->list, entry));
        else
            journal_free_slot(journal, journal->slots);
    }
    if (journal->free.count)
        keep_damaged(journal, &bytes);
    buffer_fini(&bytes);
}

uint32_t journal_take_slot(struct journal *journal)
{
    return journal->free.count ? vec_pop(&journal->free) : journal->slots++;
}

void journal_free_slot(struct journal *journal, uint32_t slot)
{
    mem_check(vec_push(&journal->free, slot));
}

bool journal_write(struct journal *journal, struct journal_entry *entry, struct error *error)
{
    if (journal->fd < 0)
        journal->fd = open(journal->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    entry->checksum = checksum_of(entry);
    if (journal->fd < 0 ||
        !io_write_at(journal->fd, entry, sizeof *entry, (uint64_t)entry->slot * STRIDE))
        return error_system(error, errno, "cannot note the command in %s", journal->path);
    return true;
}

void journal_tidy(struct journal *journal)
{
    if (!journal->slots || journal->free.count < journal->slots)
        return;
    io_close(&journal->fd);
    (void)unlink(journal->path);
    vec_fini(&journal->free);
    journal->slots = 0;
}
