/* The records that were last used, as the store has them. Reading a few thousand bytes from SQLite
 * for each command would be a quarter of the time of a job with nothing to do. */
#ifndef TASKLOOM_FILES_RECORD_CACHE_H
#define TASKLOOM_FILES_RECORD_CACHE_H

#include <sys/types.h>

#include "base/buffer.h"
#include "base/hash.h"
#include "base/list.h"
#include "base/map.h"

/* A zeroed one is empty. */
struct record_cache {
    struct map by_key;
    struct list by_use; /* the latest comes last */
    size_t bytes;
};

void record_cache_fini(struct record_cache *cache);
/* The record lasts until the next put. An empty one says that the store has none. NULL if unknown.
 */
const struct span *record_cache_get(struct record_cache *cache, uid_t uid, struct digest key);
void record_cache_put(struct record_cache *cache, uid_t uid, struct digest key, struct span record);

#endif
