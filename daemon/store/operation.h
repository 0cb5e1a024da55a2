/* A piece of work for the store's thread. Private to the store: each kind of read or write embeds
 * a struct store_operation as its first member. */
#ifndef TASKLOOM_STORE_OPERATION_H
#define TASKLOOM_STORE_OPERATION_H

#include "base/list.h"
#include "store/disk.h"
#include "store/store.h"

struct store_operation;

struct operation_type {
    /* On the store's thread. A write runs inside a transaction, and again if that is retried.
     * NULL for a write that changes nothing. */
    bool (*apply)(struct store_operation *operation, struct disk *disk, struct error *error);
    /* On the loop thread, once: reports the result and frees the operation. */
    void (*finish)(struct store_operation *operation, const struct error *error);
    bool reads;
    /* Depends on no write that may be waiting for the disk, and so may pass those. */
    bool independent;
};

struct store_operation {
    const struct operation_type *type;
    enum store_mode mode; /* of a write */
    struct list link;
    struct error *failure;
};

/* Takes over an operation whose `type` and `mode` are set. */
void store_submit(struct store *store, struct store_operation *operation);

typedef bool store_read_fn(void *data, struct disk *disk, struct error *error);

/* Runs a read on the store's thread, and blocks until the store has settled. */
bool store_read_now(struct store *store, store_read_fn *run, void *data, struct error *error);

/* Sets the disk's `last_job` and `last_sequence`. */
bool history_find_last_record(struct disk *disk, uint64_t job, struct error *error);

/* Deletes the records that an earlier daemon's history_forget() had not come to. */
void history_resume_forgetting(struct store *store);

#endif
