/* How variables and channels charge what they keep, in memory and on disk, to a user's quotas. */
#ifndef TASKLOOM_STATE_METER_H
#define TASKLOOM_STATE_METER_H

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

enum {
    METER_ITEM_BYTES = 256 /* what anything that is kept costs, besides its name and value */
};

struct meter {
    void (*charge)(void *data, uid_t owner, int64_t bytes);
    /* Refuses this many more if they would pass one of the user's quotas. */
    bool (*has_room)(void *data, uid_t owner, uint64_t bytes, struct error *error);
    void *data;
};

static inline void meter_charge(const struct meter *meter, uid_t owner, int64_t bytes)
{
    meter->charge(meter->data, owner, bytes);
}

static inline bool meter_has_room(const struct meter *meter, uid_t owner, uint64_t bytes,
                                  struct error *error)
{
    return meter->has_room(meter->data, owner, bytes, error);
}

#endif
