/* A piece of work for the store's thread. Private to the store: each kind of read or write embeds
 * a struct store_operation as its first member. */
#ifndef TASKLOOM_STORE_OPERATION_H
#define TASKLOOM_STORE_OPERATION_H

#include "base/list.h"
#include "store/disk.h"

struct store_operation;

struct operation_type {
    /* On the store's thread. A write runs inside a transaction, and again if that is retried.
     * NULL for a write that changes nothing. */
    bool (*apply)(struct store_operation *operation, struct disk *disk, struct error *error);
    /* On the loop thread, once, before `done`: gives a read's result, and releases what the
     * operation holds besides its arena. May be NULL. */
    void (*finish)(struct store_operation *operation, const struct error *error);
    /* Depends on no write that may be waiting for the disk, and so may pass those. */
    bool independent;
};

struct store_operation {
    const struct operation_type *type;
    bool reads;
    enum store_mode mode; /* of a write */
    struct list link;
    struct error *failure;
    store_done_fn *done; /* may be NULL */
    void *data;          /* for `done`, or for a read's own callback */
    struct arena arena;  /* freed with the operation */
};

/* Queues a zeroed operation of `size` bytes, which the store frees. The store's thread does not see
 * it before this loop turn is over, so the caller fills in the rest afterwards. */
void *store_add_write(struct store *store, const struct operation_type *type, size_t size,
                      enum store_mode mode, store_done_fn *done, void *data);
void *store_add_read(struct store *store, const struct operation_type *type, size_t size,
                     void *data);

typedef bool store_read_fn(void *data, struct disk *disk, struct error *error);

/* Runs a read on the store's thread, and blocks until the store has settled. */
bool store_read_now(struct store *store, store_read_fn *run, void *data, struct error *error);

#endif
