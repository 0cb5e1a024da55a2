/* A unit of work. Both words mean whatever the job that it belongs to likes. */
#ifndef POOL_ITEM_H
#define POOL_ITEM_H

#include <stdint.h>

struct pool_item {
    void *subject;
    uint64_t word;
};

#endif
