/* Pools, with pool/pool.h as their face. Their workers are fibers, which take the queued items in a
 * seeded order. */
#ifndef TASKLOOM_TESTS_SIM_VIRTUAL_POOL_H
#define TASKLOOM_TESTS_SIM_VIRTUAL_POOL_H

#include "pool/pool.h"

bool pool_is_idle(const struct pool *pool);

#endif
