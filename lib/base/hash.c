#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t hash_bytes(const void *data, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, size, seed);
}

void digest_add(struct digest *digest, const void *data, size_t size)
{
    const XXH128_hash_t field = XXH3_128bits(data, size);
    const uint64_t chain[] = {digest->low, digest->high, field.low64, field.high64};
    const XXH128_hash_t next = XXH3_128bits(chain, sizeof chain);
    *digest = (struct digest){next.low64, next.high64};
}
