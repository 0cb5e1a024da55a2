/* A read or write of the virtual store. Private to it. */
#ifndef TASKLOOM_TESTS_SIM_VIRTUAL_OPERATION_H
#define TASKLOOM_TESTS_SIM_VIRTUAL_OPERATION_H

#include "virtual/disk.h"

/* Each kind embeds one, and lives in the world's arena. */
struct virtual_operation {
    struct list link;
    enum store_mode mode; /* of a write */
    bool reads;
    bool passes; /* writes that wait for the disk */
    void (*apply)(struct virtual_operation *operation);
    /* If this is NULL, `done` is called instead, unless that is NULL too. */
    void (*finish)(struct virtual_operation *operation, const struct error *error);
    store_done_fn *done;
    void *data;

    uint64_t submitted;
    const struct error *failure;
};

void operation_submit(struct store *store, struct virtual_operation *operation);

/* Copies into the world's arena. The second joins the pieces, and releases them. */
struct span operation_keep(struct span bytes);
struct span operation_keep_pieces(const struct store_bytes *pieces, size_t count);

#endif
