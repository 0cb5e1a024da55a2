#include "plan/cache.h"

#include "base/list.h"
#include "base/mem.h"

enum {
    /* More would catch the second use of more graphs, and make each new one find colder memory. */
    PROBATION_PLANS = 4,
    PROBATION_BYTES = 32 << 20,
    /* A graph that comes again within about this many others is recognised. */
    HISTORY_SLOTS = 1 << 14,
};

struct cached_plan {
    struct list link;
    struct digest key;
    struct plan *plan;
    bool on_probation;
};

struct plan_cache {
    pthread_mutex_t lock;
    struct map entries;
    struct list probation; /* plans that were asked for once, oldest first */
    size_t probation_count;
    struct list by_use; /* the others, least recently used first */
    size_t max_bytes;
    struct plan_cache_stats stats;
    uint32_t history[HISTORY_SLOTS]; /* part of the key of the last plan that fell on each slot */
};

struct plan_cache *plan_cache_create(size_t max_bytes)
{
    struct plan_cache *cache = mem_new(struct plan_cache);
    pthread_mutex_init(&cache->lock, NULL);
    cache->max_bytes = max_bytes;
    return cache;
}

static void release_entries(struct list *entries)
{
    list_each (entries, entry, struct cached_plan, link) {
        plan_release(entry->plan);
        free(entry);
    }
}

void plan_cache_destroy(struct plan_cache *cache)
{
    if (!cache)
        return;
    release_entries(&cache->probation);
    release_entries(&cache->by_use);
    map_fini(&cache->entries);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static void unlink_entry(struct plan_cache *cache, struct cached_plan *entry)
{
    list_remove(&entry->link);
    cache->probation_count -= entry->on_probation;
    entry->on_probation = false;
}

static struct plan *find(struct plan_cache *cache, struct digest key)
{
    pthread_mutex_lock(&cache->lock);
    struct cached_plan *entry = map_get(&cache->entries, &key, sizeof key);
    struct plan *plan = entry ? plan_retain(entry->plan) : NULL;
    if (entry) {
        unlink_entry(cache, entry);
        list_push_back(&cache->by_use, &entry->link);
    }
    ++*(entry ? &cache->stats.hits : &cache->stats.misses);
    pthread_mutex_unlock(&cache->lock);
    return plan;
}

static void evict(struct plan_cache *cache, struct list *evicted)
{
    struct list *list = cache->probation_count ? &cache->probation : &cache->by_use;
    struct cached_plan *oldest = list_first(list, struct cached_plan, link);
    unlink_entry(cache, oldest);
    map_remove(&cache->entries, &oldest->key, sizeof oldest->key);
    cache->stats.plans--;
    cache->stats.bytes -= oldest->plan->bytes;
    list_push_back(evicted, &oldest->link);
}

/* The newest plan always gets its probation, however large it is. */
static bool probation_is_full(struct plan_cache *cache, const struct plan *newest)
{
    size_t bytes = newest->bytes;
    list_each (&cache->probation, entry, struct cached_plan, link)
        bytes += entry->plan->bytes;
    return cache->probation_count == PROBATION_PLANS ||
           (cache->probation_count && bytes > PROBATION_BYTES);
}

static void keep(struct plan_cache *cache, struct digest key, struct plan *plan)
{
    struct list evicted = {0};
    pthread_mutex_lock(&cache->lock);
    if (!map_get(&cache->entries, &key, sizeof key)) {
        uint32_t *seen = &cache->history[key.low % HISTORY_SLOTS];
        const bool is_new = *seen != (uint32_t)key.high;
        *seen = (uint32_t)key.high;
        while (cache->stats.bytes + plan->bytes > cache->max_bytes ||
               (is_new && probation_is_full(cache, plan)))
            evict(cache, &evicted);
        struct cached_plan *entry = mem_new(struct cached_plan);
        *entry =
            (struct cached_plan){.key = key, .plan = plan_retain(plan), .on_probation = is_new};
        mem_check(map_put(&cache->entries, &key, sizeof key, entry));
        list_push_back(is_new ? &cache->probation : &cache->by_use, &entry->link);
        cache->probation_count += is_new;
        cache->stats.plans++;
        cache->stats.bytes += plan->bytes;
    }
    pthread_mutex_unlock(&cache->lock);
    release_entries(&evicted);
}

struct plan *plan_cache_compile(struct plan_cache *cache, struct program *program,
                                const struct plan_options *options, struct error *error)
{
    struct digest key = program_digest(program);
    const uint64_t scope[] = {(uintptr_t)options->registry, options->owner};
    digest_add(&key, scope, sizeof scope);

    /* The digest is not proof against forgery, so it only finds the candidate. */
    struct plan *plan = find(cache, key);
    if (plan && plan->registry == options->registry && plan->owner == options->owner &&
        program_equal(&plan->program, program)) {
        program_clear(program);
        return plan;
    }
    plan_release(plan);
    plan = plan_compile(program, options, error);
    if (plan && plan->bytes <= cache->max_bytes)
        keep(cache, key, plan);
    return plan;
}

struct plan_cache_stats plan_cache_stats(struct plan_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    const struct plan_cache_stats stats = cache->stats;
    pthread_mutex_unlock(&cache->lock);
    return stats;
}
