#include "cluster/agent/ledger.h"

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

_Static_assert(sizeof(struct ledger_entry) <= STRIDE, "an entry fits its slot");

static uint64_t checksum_of(const struct ledger_entry *entry)
{
    return hash_bytes(&entry->ticket, sizeof *entry - sizeof entry->checksum, FORMAT_VERSION);
}

void ledger_init(struct ledger *ledger, const char *folder)
{
    *ledger = (struct ledger){.path = mem_printf("%s/attempts", folder), .fd = -1};
}

void ledger_fini(struct ledger *ledger)
{
    io_close(&ledger->fd);
    vec_fini(&ledger->free);
    free(ledger->path);
}

static void keep_damaged(const struct ledger *ledger, const struct buffer *bytes)
{
    char *kept = mem_printf("%s.damaged", ledger->path);
    (void)io_replace_file(kept, bytes->data, bytes->size, 0600, NULL);
    log_error("%zu notes of commands on agents are damaged, and such commands run again; the file "
              "is kept as %s",
              ledger->free.count, kept);
    free(kept);
}

void ledger_load(struct ledger *ledger, struct ledger_entries *entries)
{
    struct buffer bytes = {0};
    struct error error;
    if (access(ledger->path, F_OK) == 0 &&
        !io_read_file(ledger->path, SIZE_MAX / 2, &bytes, &error))
        log_error("%s", error.message);
    for (size_t at = 0; at < bytes.size; at += STRIDE, ledger->slots++) {
        struct ledger_entry entry = {0};
        memcpy(&entry, bytes.data + at, MIN(sizeof entry, bytes.size - at));
        if (entry.checksum == checksum_of(&entry) && entry.slot == ledger->slots)
            mem_check(vec_push(&entries->list, entry));
        else
            ledger_free_slot(ledger, ledger->slots);
    }
    if (ledger->free.count)
        keep_damaged(ledger, &bytes);
    buffer_fini(&bytes);
}

uint32_t ledger_take_slot(struct ledger *ledger)
{
    return ledger->free.count ? vec_pop(&ledger->free) : ledger->slots++;
}

void ledger_free_slot(struct ledger *ledger, uint32_t slot)
{
    mem_check(vec_push(&ledger->free, slot));
}

bool ledger_write(struct ledger *ledger, struct ledger_entry *entry, struct error *error)
{
    if (ledger->fd < 0)
        ledger->fd = open(ledger->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    entry->checksum = checksum_of(entry);
    if (ledger->fd < 0 ||
        !io_write_at(ledger->fd, entry, sizeof *entry, (uint64_t)entry->slot * STRIDE))
        return error_system(error, errno, "cannot note the command in %s", ledger->path);
    return true;
}

void ledger_tidy(struct ledger *ledger)
{
    if (!ledger->slots || ledger->free.count < ledger->slots)
        return;
    io_close(&ledger->fd);
    (void)unlink(ledger->path);
    vec_fini(&ledger->free);
    ledger->slots = 0;
}
