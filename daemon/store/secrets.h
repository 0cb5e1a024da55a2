/* Bytes that must leave no trace, such as a submitter's environment. Each secret is a file of its
 * own and never enters the database, whose free pages and log would keep copies. The rules of
 * store/store.h hold here too. */
#ifndef TASKLOOM_STORE_SECRETS_H
#define TASKLOOM_STORE_SECRETS_H

#include "base/buffer.h"
#include "store/store.h"

/* Refusable. It is synced before the other writes of this loop turn, which fail if it does. Putting
 * a name that is there already costs nothing. */
void secrets_put(struct store *store, uint64_t name, struct span secret);

/* Takes effect once the writes queued so far are on disk, and before their callbacks run. */
void secrets_erase(struct store *store, uint64_t name);

/* Erases every secret but these: a crash may have left some behind. Blocks. */
void secrets_keep_only(struct store *store, const uint64_t *names, size_t count);

typedef void secrets_found_fn(void *data, struct span secret, const struct error *error);

void secrets_get(struct store *store, uint64_t name, secrets_found_fn *found, void *data);

#endif
