/* Linear probing, with removal by shifting back so that no tombstones gather over months. */
#include "base/map.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/pages.h"

#include <stdlib.h>

enum {
    FIRST_CAPACITY = 8
};

static uint32_t hash_key(const struct map *map, const void *key, size_t size)
{
    return (uint32_t)hash_bytes(key, size, map->seed) | 0x80000000U;
}

static void free_key(struct map_entry *entry)
{
    if (entry->key_size > MAP_INLINE_KEY)
        free(entry->key.heap);
}

void map_fini(struct map *map)
{
    map_each (map, entry)
        free_key(entry);
    free(map->entries);
    *map = (struct map){0};
}

void map_free_all(struct map *map)
{
    map_each (map, entry)
        free(entry->value);
    map_fini(map);
}

/* The key's entry, or the free one where it would go. */
static struct map_entry *probe(const struct map *map, uint32_t hash, const void *key, size_t size)
{
    for (size_t at = hash;; at++) {
        struct map_entry *entry = &map->entries[at & (map->capacity - 1)];
        if (!entry->hash || (entry->hash == hash && entry->key_size == size &&
                             (size == 0 || memcmp(map_key(entry), key, size) == 0)))
            return entry;
    }
}

static bool resize(struct map *map, size_t capacity)
{
    struct map resized = *map;
    resized.capacity = capacity;
    resized.entries = calloc(capacity, sizeof *resized.entries);
    if (!resized.entries)
        return false;
    if (capacity * sizeof *resized.entries >= 2 * PAGES_HUGE)
        pages_prefer_huge(resized.entries, capacity * sizeof *resized.entries);
    /* Keys come from users, who should not be able to guess which ones collide. */
    if (!map->entries)
        resized.seed = clock_now() ^ (uintptr_t)resized.entries;
    map_each (map, entry)
        *probe(&resized, entry->hash, map_key(entry), entry->key_size) = *entry;
    free(map->entries);
    *map = resized;
    return true;
}

struct map_entry *map_find(const struct map *map, const void *key, size_t size)
{
    if (map->count == 0)
        return NULL;
    struct map_entry *entry = probe(map, hash_key(map, key, size), key, size);
    return entry->hash ? entry : NULL;
}

struct map_entry *map_insert(struct map *map, const void *key, size_t size)
{
    if (size > UINT32_MAX || (map->count >= map->capacity / 4 * 3 &&
                              !resize(map, map->capacity ? map->capacity * 2 : FIRST_CAPACITY)))
        return NULL;
    const uint32_t hash = hash_key(map, key, size);
    struct map_entry *entry = probe(map, hash, key, size);
    if (entry->hash)
        return entry;
    char *copy = entry->key.bytes;
    if (size > MAP_INLINE_KEY && !(copy = entry->key.heap = malloc(size)))
        return NULL;
    if (size)
        memcpy(copy, key, size);
    entry->hash = hash;
    entry->key_size = (uint32_t)size;
    map->count++;
    return entry;
}

void *map_get(const struct map *map, const void *key, size_t size)
{
    const struct map_entry *entry = map_find(map, key, size);
    return entry ? entry->value : NULL;
}

bool map_put(struct map *map, const void *key, size_t size, void *value)
{
    struct map_entry *entry = map_insert(map, key, size);
    if (entry)
        entry->value = value;
    return entry != NULL;
}

void *map_remove(struct map *map, const void *key, size_t size)
{
    struct map_entry *entry = map_find(map, key, size);
    if (!entry)
        return NULL;
    void *value = entry->value;
    free_key(entry);
    const size_t mask = map->capacity - 1;
    size_t gap = (size_t)(entry - map->entries);
    for (size_t at = (gap + 1) & mask; map->entries[at].hash; at = (at + 1) & mask) {
        const size_t displacement = (at - map->entries[at].hash) & mask;
        if (displacement >= ((at - gap) & mask)) {
            map->entries[gap] = map->entries[at];
            gap = at;
        }
    }
    map->entries[gap] = (struct map_entry){0};
    map->count--;
    /* Failing to shrink only keeps the larger table. */
    if (map->capacity > 1024 && map->count < map->capacity / 16)
        (void)resize(map, map->capacity / 4);
    return value;
}

struct map_entry *map_next(const struct map *map, const struct map_entry *previous)
{
    for (size_t at = previous ? (size_t)(previous - map->entries) + 1 : 0; at < map->capacity; at++)
        if (map->entries[at].hash)
            return &map->entries[at];
    return NULL;
}
