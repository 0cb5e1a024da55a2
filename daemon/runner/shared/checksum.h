/* A running checksum (XXH32) that doesn't depend on how the bytes were cut up. Start it zeroed. */
#ifndef TASKLOOM_RUNNER_SHARED_CHECKSUM_H
#define TASKLOOM_RUNNER_SHARED_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

struct checksum {
    uint64_t size; /* bytes added so far */
    uint32_t state[12];
};

void checksum_add(struct checksum *checksum, const void *data, size_t size);
uint32_t checksum_value(const struct checksum *checksum);

#endif
