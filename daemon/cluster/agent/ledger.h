/*
 * The hub's notes of the attempts that it sent to agents: what a spool is to a runner. One file of
 * slots, each noted at the start and again at the end, and used again once the store has it. Writes
 * go to the page cache, which outlives the daemon. One thread at a time.
 */
#ifndef TASKLOOM_CLUSTER_AGENT_LEDGER_H
#define TASKLOOM_CLUSTER_AGENT_LEDGER_H

#include "base/vec.h"
#include "cluster/agent/hub.h"

struct ledger_entry {
    uint64_t checksum;
    uint64_t ticket; /* names the attempt to its agent */
    uint64_t instance;
    uint64_t boot;
    uint64_t started_ns;
    uint64_t output_limit;
    uint32_t slot;
    uint32_t ended;
    struct hub_offer offer;
    struct runner_identity identity;
    struct runner_outcome outcome; /* before the end: the time, and where the logs begin */
    uint64_t note_size;
    uint8_t note[RUNNER_NOTE_SIZE];
};

struct ledger_entries {
    VEC(struct ledger_entry) list;
};

struct ledger {
    char *path;
    int fd;
    uint32_t slots;
    VEC(uint32_t) free;
};

void ledger_init(struct ledger *ledger, const char *folder);
void ledger_fini(struct ledger *ledger);

/* Reads the file, if there is one. The entries' slots are taken. Damage is logged. */
void ledger_load(struct ledger *ledger, struct ledger_entries *entries);

uint32_t ledger_take_slot(struct ledger *ledger);
void ledger_free_slot(struct ledger *ledger, uint32_t slot);
bool ledger_write(struct ledger *ledger, struct ledger_entry *entry, struct error *error);

/* Deletes the file if no slot is taken. */
void ledger_tidy(struct ledger *ledger);

#endif
