/*
 * the daemon's notes of the attempts that it sent to agents: what a spool is to a runner. One file
 * of slots, each noted at the start and again at the end, and used again once the store has it.
 * Writes go to the page cache, which outlives the daemon. One thread at a time.
 */
#ifndef TASKLOOM_CLUSTER_REMOTE_JOURNAL_H
#define TASKLOOM_CLUSTER_REMOTE_JOURNAL_H

#include "base/vec.h"
#include "cluster/remote/agents.h"

struct journal_entry {
    uint64_t checksum;
    uint64_t ticket; /* names the attempt to its agent */
    uint64_t instance;
    uint64_t boot;
    uint64_t started_ns;
    uint64_t output_limit;
    uint32_t slot;
    uint32_t ended;
    struct agent_offer offer;
    struct runner_identity identity;
    struct runner_outcome outcome; /* before the end: the time, and where the logs begin */
    uint64_t note_size;
    uint8_t note[RUNNER_NOTE_SIZE];
};

struct journal_entries {
    VEC(struct journal_entry) list;
};

struct journal {
    char *path;
    int fd;
    uint32_t slots;
    VEC(uint32_t) free;
};

void journal_init(struct journal *journal, const char *folder);
void journal_fini(struct journal *journal);

/* Reads the file, if there is one. The entries' slots are taken. Damage is logged. */
void journal_load(struct journal *journal, struct journal_entries *entries);

uint32_t journal_take_slot(struct journal *journal);
void journal_free_slot(struct journal *journal, uint32_t slot);
bool journal_write(struct journal *journal, struct journal_entry *entry, struct error *error);

/* Deletes the file if no slot is taken. */
void journal_tidy(struct journal *journal);

#endif
