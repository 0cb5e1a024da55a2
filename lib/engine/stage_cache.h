/* What a plan remembers for the stages of its frames: for each of its graphs, the shapes and the
 * arena's layout under the last few sets of parameter shapes. Any thread may call. */
#ifndef TASKLOOM_ENGINE_STAGE_CACHE_H
#define TASKLOOM_ENGINE_STAGE_CACHE_H

#include "engine/shapes.h"

enum {
    STAGE_CACHE_ENTRIES = 4
};

/* An arena's plan, with the sizes that it was made for. Frames share it. */
struct arena_layout {
    atomic_size_t references;
    struct arena_plan *plan;
    size_t *sizes; /* for each room */
};

/* What follows from one set of parameter shapes. */
struct stage_entry {
    atomic_size_t references;
    struct digest key;
    struct shapes *shapes;

    /* Under the cache's lock. */
    struct arena_layout *layout; /* NULL while no value is known to need memory */
    size_t *trace; /* sizes that a frame has seen, which the layout has yet to follow */
};

struct stage_cache {
    bool *read_params; /* NULL if the graph has no kernel that makes or takes shaped values */
    bool infers;       /* it, or for the top graph any graph, has kernels with shapes to infer */
    bool builds;       /* it has kernels with `build` or `resize` */

    atomic_bool needs_memory; /* a frame that began without a stage has come to need one */
    /* The type_list_key() of parameters with which inference found only scalars, or 0. */
    _Atomic uint64_t scalar_params;

    pthread_mutex_t opening; /* held to give a stage to a frame that has begun */
    pthread_mutex_t lock;
    struct stage_entry *entries[STAGE_CACHE_ENTRIES]; /* the latest first */
};

struct stage_cache *stage_cache_of(const struct plan_unit *unit);

struct digest stage_cache_key(const struct stage_cache *cache, const struct plan_unit *unit,
                              const struct value *params);

/* These give a reference to the entry with this key. The first gives NULL if there is none, and the
 * second takes the shapes. */
struct stage_entry *stage_cache_find(struct stage_cache *cache, struct digest key);
struct stage_entry *stage_cache_add(struct stage_cache *cache, struct digest key,
                                    struct shapes *shapes);
void stage_entry_release(struct stage_entry *entry);

/* A reference to the entry's layout, or NULL. It is planned anew if a trace has come since. */
struct arena_layout *stage_cache_layout(struct stage_cache *cache, struct stage_entry *entry);
/* NULL is fine. */
void arena_layout_release(struct arena_layout *layout);

/* Takes the size of each room, as a frame found them. Planning is left to the next frame, if any.
 */
void stage_cache_keep_trace(struct stage_cache *cache, struct stage_entry *entry, size_t *trace);

#endif
