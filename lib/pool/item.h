/* A unit of work. Both words mean whatever the job that it belongs to likes. */
#ifndef TASKLOOM_POOL_ITEM_H
#define TASKLOOM_POOL_ITEM_H

#include <stdint.h>

struct pool_item {
    void *subject;
    uint64_t word;
};

#endif
