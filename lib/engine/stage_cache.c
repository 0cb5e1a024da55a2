#include "engine/stage_cache.h"

#include "base/mem.h"

/* A plan's annex. */
struct stage_caches {
    uint32_t count;
    struct stage_cache units[];
};

void arena_layout_release(struct arena_layout *layout)
{
    if (!layout || atomic_fetch_sub(&layout->references, 1) != 1)
        return;
    free(layout->plan);
    free(layout->sizes);
    free(layout);
}

/* `trace` may be NULL. */
static struct arena_layout *arena_layout_create(const struct shapes *shapes, const size_t *trace)
{
    const struct plan_unit *unit = shapes->unit;
    struct arena_layout *layout = mem_new(struct arena_layout);
    bool *same_shape = mem_array(bool, unit->task_count);
    layout->references = 1;
    layout->sizes = mem_array(size_t, arena_room_count(unit));
    shapes_measure(shapes, layout->sizes, same_shape);
    for (size_t room = 0; trace && room < arena_room_count(unit); room++)
        layout->sizes[room] = MAX(layout->sizes[room], trace[room]);
    layout->plan =
        mem_must(arena_plan_create(unit, &(struct arena_needs){layout->sizes, same_shape}));
    free(same_shape);
    return layout;
}

void stage_entry_release(struct stage_entry *entry)
{
    if (!entry || atomic_fetch_sub(&entry->references, 1) != 1)
        return;
    arena_layout_release(entry->layout);
    shapes_destroy(entry->shapes);
    free(entry->trace);
    free(entry);
}

static void destroy_caches(void *data)
{
    struct stage_caches *caches = data;
    for (struct stage_cache *unit = caches->units; unit < caches->units + caches->count; unit++) {
        for (size_t i = 0; i < STAGE_CACHE_ENTRIES; i++)
            stage_entry_release(unit->entries[i]);
        free(unit->read_params);
    }
    free(caches);
}

/* Sets `infers` and `builds`, and says whether any kernel makes or takes shaped values. */
static bool survey_kernels(struct stage_cache *cache, const struct plan_unit *unit)
{
    bool shaped = false;
    for (size_t op = 0; op < unit->graph->ops.count; op++) {
        const struct kernel *kernel = unit->ops[op].kernel;
        if (!kernel)
            continue;
        cache->infers |= kernel->staged;
        cache->builds |= kernel->definition.build || kernel->definition.resize;
        shaped |= kernel->staged || (kernel->plugin && kernel->definition.outputs);
    }
    return shaped;
}

static struct stage_caches *create_caches(const struct plan *plan)
{
    struct stage_caches *caches =
        mem_must(calloc(1, sizeof *caches + plan->unit_count * sizeof(struct stage_cache)));
    caches->count = plan->unit_count;
    for (uint32_t i = plan->unit_count; i-- > 0;) {
        const struct plan_unit *unit = &plan->units[i];
        struct stage_cache *cache = &caches->units[i];
        pthread_mutex_init(&cache->opening, NULL);
        pthread_mutex_init(&cache->lock, NULL);
        const bool shaped = survey_kernels(cache, unit);
        /* The top graph also checks the shapes in what it calls. */
        caches->units[0].infers |= cache->infers;
        if (unit->tasks && (shaped || cache->infers)) {
            cache->read_params = mem_array(bool, unit->param_count);
            if (cache->infers)
                shapes_find_read_params(unit, cache->read_params);
        }
    }
    return caches;
}

struct stage_cache *stage_cache_of(const struct plan_unit *unit)
{
    struct plan *plan = unit->plan;
    struct plan_annex *annex = &plan->annex[PLAN_ANNEX_MEMORY];
    if (!annex->data) {
        pthread_mutex_lock(&plan->lock);
        annex->destroy = destroy_caches;
        if (!annex->data)
            annex->data = create_caches(plan);
        pthread_mutex_unlock(&plan->lock);
    }
    return &((struct stage_caches *)annex->data)->units[unit->index];
}

struct digest stage_cache_key(const struct stage_cache *cache, const struct plan_unit *unit,
                              const struct value *params)
{
    struct digest key = {0};
    for (uint32_t i = 0; i < unit->param_count; i++) {
        const struct value_view view = value_view_of(&params[i]);
        shape_digest(&key, &view, cache->read_params[i] && shapes_keeps_data(&view));
    }
    return key;
}

/* Takes the entry with this key, or else `fresh` (if any), and makes it the latest. */
static struct stage_entry *look_up(struct stage_cache *cache, struct digest key,
                                   struct stage_entry *fresh)
{
    struct stage_entry **entries = cache->entries, *dropped = fresh, *found = NULL;
    pthread_mutex_lock(&cache->lock);
    size_t at = 0;
    while (at < STAGE_CACHE_ENTRIES && !(entries[at] && digest_equal(entries[at]->key, key)))
        at++;
    if (at == STAGE_CACHE_ENTRIES && fresh) {
        dropped = entries[--at];
        entries[at] = fresh;
    }
    if (at < STAGE_CACHE_ENTRIES) {
        found = entries[at];
        memmove((void *)(entries + 1), (void *)entries, at * sizeof *entries);
        entries[0] = found;
        found->references++;
    }
    pthread_mutex_unlock(&cache->lock);
    stage_entry_release(dropped);
    return found;
}

struct stage_entry *stage_cache_find(struct stage_cache *cache, struct digest key)
{
    return look_up(cache, key, NULL);
}

struct stage_entry *stage_cache_add(struct stage_cache *cache, struct digest key,
                                    struct shapes *shapes)
{
    struct stage_entry *entry = mem_new(struct stage_entry);
    entry->references = 1;
    entry->key = key;
    entry->shapes = shapes;
    entry->layout = shapes->has_variants ? arena_layout_create(shapes, NULL) : NULL;
    return look_up(cache, key, entry);
}

struct arena_layout *stage_cache_layout(struct stage_cache *cache, struct stage_entry *entry)
{
    struct arena_layout *replaced = NULL;
    pthread_mutex_lock(&cache->lock);
    size_t *trace = entry->trace;
    entry->trace = NULL;
    if (trace) {
        pthread_mutex_unlock(&cache->lock);
        struct arena_layout *traced = arena_layout_create(entry->shapes, trace);
        pthread_mutex_lock(&cache->lock);
        replaced = entry->layout;
        entry->layout = traced;
    }
    struct arena_layout *layout = entry->layout;
    if (layout)
        layout->references++;
    pthread_mutex_unlock(&cache->lock);
    arena_layout_release(replaced);
    free(trace);
    return layout;
}

void stage_cache_keep_trace(struct stage_cache *cache, struct stage_entry *entry, size_t *trace)
{
    pthread_mutex_lock(&cache->lock);
    size_t *older = entry->trace;
    entry->trace = trace;
    pthread_mutex_unlock(&cache->lock);
    free(older);
}
