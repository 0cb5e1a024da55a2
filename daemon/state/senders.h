/* How far each sender's values have been taken, so that one which is offered again after a crash
 * or a lost connection is not delivered twice. Changes are written lazily, with this turn's other
 * writes. Loop thread only. */
#ifndef TASKLOOM_STATE_SENDERS_H
#define TASKLOOM_STATE_SENDERS_H

#include "api/quotas.h"
#include "base/hash.h"
#include "base/list.h"
#include "base/map.h"
#include "store/store.h"

/* Names one value that is offered. It has no padding, and its first two fields name the sender. */
struct offer_id {
    uint64_t owner;
    struct digest sender;
    uint64_t sequence;
};

struct senders {
    struct store *store;
    struct quotas *quotas;
    struct map by_key;
    struct list by_age; /* the least recently used first */
};

/* Reads them from the store, once that and the quotas are set. Blocks. */
bool senders_load(struct senders *senders, struct error *error);
void senders_fini(struct senders *senders);

bool senders_was_taken(const struct senders *senders, const struct offer_id *id);
void senders_note_taken(struct senders *senders, const struct offer_id *id);
/* The sender will offer nothing again. */
void senders_forget(struct senders *senders, const struct offer_id *id);

#endif
