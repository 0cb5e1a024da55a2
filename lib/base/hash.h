/* Fast hashes (XXH3) for tables, checksums and digests. They catch accidents, not forgery. */
#ifndef TASKLOOM_BASE_HASH_H
#define TASKLOOM_BASE_HASH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint64_t low;
    uint64_t high;
};

uint64_t hash_bytes(const void *data, size_t size, uint64_t seed);

/* Folds one more field into a digest, which starts zeroed. Field boundaries count: "ab", "c"
 * differs from "a", "bc". */
void digest_add(struct digest *digest, const void *data, size_t size);

static inline bool digest_equal(struct digest a, struct digest b)
{
    return a.low == b.low && a.high == b.high;
}

/* Steps a seeded generator (SplitMix64, by Steele, Lea and Flood). Any state is a good seed. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t mixed = (*state += 0x9e3779b97f4a7c15ULL);
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9ULL;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebULL;
    return mixed ^ (mixed >> 31);
}

/* A number in [0, bound). */
static inline uint32_t random_below(uint64_t *state, uint32_t bound)
{
    return (uint32_t)(((random_next(state) >> 32) * bound) >> 32);
}

#endif
