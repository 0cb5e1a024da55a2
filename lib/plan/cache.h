/* A bounded cache of plans by their programs' content. Any thread.
 *
 * Most graphs come only once. Keeping their plans would make each new graph touch fresh pages,
 * which costs more than compiling it. So, as in Johnson and Shasha's 2Q, a new plan is on probation
 * among the last few, and stays only if it is asked for again. A graph that returns later than that
 * is recognised by its digest, is compiled a second time, and then stays. */
#ifndef TASKLOOM_PLAN_CACHE_H
#define TASKLOOM_PLAN_CACHE_H

#include "plan/plan.h"

struct plan_cache;

struct plan_cache_stats {
    uint64_t plans, bytes, hits, misses;
};

/* The least recently used plans go once all together take more than `max_bytes`. */
struct plan_cache *plan_cache_create(size_t max_bytes);
/* Plans that are still referred to live on. */
void plan_cache_destroy(struct plan_cache *cache);

/* As plan_compile(), but gives a reference to the plan of an equal program, registry and owner if
 * there is one. Users share no plans, so none can tell by timing what another has run. */
struct plan *plan_cache_compile(struct plan_cache *cache, struct program *program,
                                const struct plan_options *options, struct error *error);

struct plan_cache_stats plan_cache_stats(struct plan_cache *cache);

#endif
