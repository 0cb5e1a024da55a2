#include "runner/shared/checksum.h"

#define XXH_INLINE_ALL
#include <string.h>
#include <xxhash.h>

_Static_assert(sizeof(XXH32_state_t) == sizeof(((struct checksum *)0)->state), "XXH32 has changed");

static XXH32_state_t load(const struct checksum *checksum)
{
    XXH32_state_t state;
    if (checksum->size)
        memcpy(&state, checksum->state, sizeof state);
    else
        XXH32_reset(&state, 0);
    return state;
}

void checksum_add(struct checksum *checksum, const void *data, size_t size)
{
    XXH32_state_t state = load(checksum);
    XXH32_update(&state, data, size);
    memcpy(checksum->state, &state, sizeof state);
    checksum->size += size;
}

uint32_t checksum_value(const struct checksum *checksum)
{
    const XXH32_state_t state = load(checksum);
    return XXH32_digest(&state);
}
