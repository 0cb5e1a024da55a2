/*
 * Release ede041c noted all attempts on agents in one file, agents/attempts. This moves its entries
 * to spools. The file is deleted last, so after a crash the move begins again.
 */
#include "cluster/remote/internal.h"

#include <errno.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"

enum {
    STRIDE = 2048,
    CHECKSUM_SEED = 1
};

struct released_entry {
    uint64_t checksum;
    uint64_t ticket, instance, boot, started_ns, output_limit;
    uint32_t slot, ended;
    struct agent_offer offer;
    struct runner_identity identity;
    struct runner_outcome outcome;
    uint64_t note_size;
    uint8_t note[384];
};

_Static_assert(sizeof(struct released_entry) == 1088, "the format is fixed");

static int by_agent(const void *left, const void *right)
{
    const uint64_t a = ((const struct released_entry *)left)->instance;
    const uint64_t b = ((const struct released_entry *)right)->instance;
    return (a > b) - (a < b);
}

static bool move_entry(const struct journal *journal, uint32_t slot,
                       const struct released_entry *entry, struct error *error)
{
    struct spool_record record = {.kind = SPOOL_STARTED,
                                  .slot = slot,
                                  .serial = entry->ticket,
                                  .started_ns = entry->started_ns,
                                  .identity = entry->identity,
                                  .outcome = entry->outcome,
                                  .note_size = entry->note_size,
                                  .output_limit = entry->output_limit};
    memcpy(record.note, entry->note, sizeof entry->note);
    if (!agent_spool_write(journal, &record, error))
        return false;
    if (entry->ended)
        record.kind = SPOOL_ENDED;
    if (entry->boot != runners_boot(journal->runners))
        spool_record_mark_rebooted(&record);
    return agent_spool_write(journal, &record, error);
}

/* Each run of one agent's entries gets a spool, or several if it is long. */
static bool move_entries(struct agents *agents, const struct released_entry *entries, size_t count,
                         struct error *error)
{
    bool moved = true;
    for (size_t next = 0; moved && next < count;) {
        const struct released_entry *first = &entries[next];
        struct journal *journal = agent_spool_create(agents, &first->offer, first->instance, error);
        if (!journal)
            return false;
        for (uint32_t slot = AGENT_SLOT + 1; moved && slot < SPOOL_SLOTS && next < count &&
                                             entries[next].instance == first->instance;
             slot++)
            moved = move_entry(journal, slot, &entries[next++], error);
        journal_destroy(journal);
    }
    return moved;
}

static void discard_spool(void *context, struct journal *journal)
{
    (void)context;
    journal_delete_files(journal);
    journal_destroy(journal);
}

static bool move_file(struct agents *agents, const char *path, const struct buffer *bytes,
                      struct error *error)
{
    VEC(struct released_entry) entries = {0};
    for (size_t at = 0; at < bytes->size; at += STRIDE) {
        struct released_entry entry = {0};
        memcpy(&entry, bytes->data + at, MIN(sizeof entry, bytes->size - at));
        if (entry.checksum ==
            hash_bytes(&entry.ticket, sizeof entry - sizeof entry.checksum, CHECKSUM_SEED))
            mem_check(vec_push(&entries, entry));
    }
    if (entries.count * STRIDE < bytes->size) {
        char *kept = mem_printf("%s.damaged", path);
        (void)io_replace_file(kept, bytes->data, bytes->size, 0600, NULL);
        log_error("notes of commands on agents are damaged, and such commands run again; the file "
                  "is kept as %s",
                  kept);
        free(kept);
    }
    if (entries.count)
        qsort(entries.items, entries.count, sizeof *entries.items, by_agent);
    journals_find(agents->options.runners, agents->folder, discard_spool, NULL);
    const bool moved = move_entries(agents, entries.items, entries.count, error);
    vec_fini(&entries);
    return moved && (unlink(path) == 0 || error_system(error, errno, "cannot delete %s", path));
}

bool agents_upgrade_files(struct agents *agents, struct error *error)
{
    char *path = mem_printf("%s/attempts", agents->folder);
    struct buffer bytes = {0};
    const bool done = access(path, F_OK) < 0 || (io_read_file(path, SIZE_MAX / 2, &bytes, error) &&
                                                 move_file(agents, path, &bytes, error));
    buffer_fini(&bytes);
    free(path);
    return done;
}
