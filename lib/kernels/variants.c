#include "kernels/variants.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/mem.h"
#include "kernels/crash.h"
#include "kernels/invoke.h"

struct recency {
    struct list variants; /* the longest unused first */
    size_t count;
};

struct variant_cache {
    struct scalar_types scalars; /* first, for variant_find_scalars() */
    pthread_mutex_t lock;
    size_t capacity;
    struct map by_key;
    struct recency lists[2]; /* apart, so that a stream of new shapes can't push out builds */
    uint64_t hits, misses;
};

struct variant_cache *variant_cache_create(size_t capacity)
{
    struct variant_cache *cache = mem_new(struct variant_cache);
    pthread_mutex_init(&cache->lock, NULL);
    cache->capacity = capacity;
    return cache;
}

void variant_cache_destroy(struct variant_cache *cache)
{
    if (!cache)
        return;
    map_each (&cache->by_key, entry)
        variant_release(entry->value);
    map_fini(&cache->by_key);
    scalar_types_fini(&cache->scalars);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

struct variant_usage variant_cache_usage(struct variant_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    const struct variant_usage usage = {.builds = cache->lists[1].count,
                                        .shapes = cache->lists[0].count,
                                        .capacity = cache->capacity,
                                        .hits = cache->hits,
                                        .misses = cache->misses};
    pthread_mutex_unlock(&cache->lock);
    return usage;
}

static void unbuild(const struct variant *variant, void *built)
{
    if (variant->builder)
        crash_guard((struct crash_suspect){variant->builder_tag, variant->builder, "its unbuild"},
                    variant->kernel->definition.unbuild, built);
}

static void note_builder(struct variant *variant, const struct kernel_call *call)
{
    char task[sizeof((struct crash_note){0}).task];
    kernel_name_task(call, task, sizeof task);
    free(variant->builder);
    variant->builder = mem_text(task);
    variant->builder_tag = call->env->tag;
}

void variant_release(struct variant *variant)
{
    if (!variant || atomic_fetch_sub(&variant->references, 1) != 1)
        return;
    if (variant->prepared)
        unbuild(variant, variant->built);
    free(variant->builder);
    pthread_mutex_destroy(&variant->building);
    free(variant);
}

static struct recency *list_of(struct variant_cache *cache, const struct variant *variant)
{
    return &cache->lists[variant->kernel->definition.build != NULL];
}

/* A reference to the cached variant. If there is none, `offered` (or NULL) takes its place. */
static struct variant *look_up(struct variant_cache *cache, const struct variant_key *key,
                               struct variant *offered)
{
    struct variant *evicted = NULL;
    pthread_mutex_lock(&cache->lock);
    struct variant *variant = map_get(&cache->by_key, key, sizeof *key);
    cache->hits += variant != NULL;
    if (!variant && offered) {
        variant = offered;
        variant->references++;
        mem_check(map_put(&cache->by_key, key, sizeof *key, variant));
        list_of(cache, variant)->count++;
        cache->misses++;
    }
    if (variant) {
        struct recency *list = list_of(cache, variant);
        variant->references++;
        list_remove(&variant->link);
        list_push_back(&list->variants, &variant->link);
        if (list->count > cache->capacity) {
            evicted = list_pop_front(&list->variants, struct variant, link);
            map_remove(&cache->by_key, &evicted->key, sizeof evicted->key);
            list->count--;
        }
    }
    pthread_mutex_unlock(&cache->lock);
    variant_release(evicted);
    return variant;
}

/* Whether infer, or with `building` also build and resize, may see the input's data. */
static bool shows(const struct signature *signature, uint32_t input, bool building)
{
    const struct tlk_kernel *definition = &signature->kernel->definition;
    return kernel_infer_reads(signature->kernel, input) ||
           (building && definition->build && input < 32 && signature->constants >> input & 1);
}

/* False if it can't be cached: an object that infer looks into has no identity that lasts. */
static bool make_key(struct variant_key *key, const struct signature *signature, uint32_t owner)
{
    *key = (struct variant_key){.kernel = (uintptr_t)signature->kernel, .owner = owner};
    for (uint32_t i = 0; i < signature->count; i++) {
        const struct value_view *input = &signature->inputs[i];
        const bool shown = shows(signature, i, true);
        if (shown && input->type == VALUE_OPAQUE)
            return false;
        shape_digest(&key->signature, input, shown);
    }
    return true;
}

/* Calls a stage, hiding the data that the key doesn't cover: no result can depend on it then. */
static bool call_stage(struct kernel_call *call, int (*stage)(struct tlk_call *),
                       const struct signature *signature, struct variant *variant, bool building)
{
    const struct kernel *kernel = signature->kernel;
    struct tlk_value *in = kernel_arguments_acquire(call, signature->count);
    for (uint32_t i = 0; i < signature->count; i++) {
        in[i] = kernel_argument(&signature->inputs[i]);
        if (!shows(signature, i, building))
            in[i].data = NULL;
    }
    for (uint32_t i = 0; i < kernel->definition.outputs; i++) {
        const struct value_view shape = shape_view(&variant->outputs[i]);
        call->out[i] = kernel_argument(&shape);
    }
    call->outputs = NULL;
    call->declaring = building ? NULL : variant->outputs;
    call->base.in = in;
    call->base.in_count = signature->count;
    call->base.out = call->out;
    struct kernel_env *env = call->env;
    const uint64_t began = env->report_work ? clock_now() : 0;
    const bool done = kernel_invoke(call, kernel, stage);
    call->declaring = NULL;
    if (env->report_work)
        env->report_work(env, call, building ? KERNEL_WORK_BUILD : KERNEL_WORK_INFER, began);
    kernel_arguments_release(call, in);
    return done;
}

static struct variant *infer(struct kernel_call *call, const struct signature *signature)
{
    const struct tlk_kernel *definition = &signature->kernel->definition;
    struct variant *variant =
        mem_must(calloc(1, sizeof *variant + definition->outputs * sizeof(struct shape)));
    variant->references = 1;
    variant->kernel = signature->kernel;
    variant->prepared = !definition->build && !definition->resize;
    pthread_mutex_init(&variant->building, NULL);
    if (!definition->infer)
        return variant;

    atomic_fetch_add_explicit(&call->env->infers, 1, memory_order_relaxed);
    bool done = call_stage(call, definition->infer, signature, variant, false);
    for (uint32_t i = 0; done && i < definition->outputs; i++) {
        if (variant->outputs[i].type == VALUE_NONE)
            done = error_set(call->error, ERROR_FAILED, "%s: infer did not declare output %u",
                             definition->name, i);
    }
    if (done)
        return variant;
    variant_release(variant);
    return NULL;
}

static struct variant *find_or_infer(struct kernel_call *call, const struct signature *signature,
                                     bool *fresh)
{
    struct variant_cache *cache = call->env->variants;
    struct variant_key key;
    const bool cached = cache && make_key(&key, signature, call->env->owner);
    struct variant *variant = cached ? look_up(cache, &key, NULL) : NULL;
    *fresh = !variant;
    if (variant)
        return variant;
    variant = infer(call, signature);
    if (!variant || !cached)
        return variant;

    /* Two threads may have inferred it at once; they must share one, so that it is built once. */
    variant->key = key;
    struct variant *shared = look_up(cache, &key, variant);
    variant_release(variant);
    return shared;
}

uint64_t signature_scalar_key(const struct signature *signature)
{
    struct type_list types = {0};
    for (uint32_t i = 0; i < signature->count; i++) {
        if (!shape_is_inline(&signature->inputs[i]))
            return 0;
        type_list_add(&types, signature->inputs[i].type);
    }
    return type_list_key(types, signature->count);
}

/* Whether the variant has nothing to say but which types of scalar the kernel gives. */
static bool only_gives_scalars(const struct variant *variant)
{
    const struct tlk_kernel *definition = &variant->kernel->definition;
    if (definition->build || definition->resize || definition->infer_reads ||
        definition->flags & TLK_VIEW)
        return false;
    for (uint32_t i = 0; i < definition->outputs; i++)
        if (!value_type_is_tensor(variant->outputs[i].type) || variant->outputs[i].rank)
            return false;
    return true;
}

struct variant *variant_resolve(struct kernel_call *call, const struct signature *signature,
                                bool *fresh)
{
    const struct kernel_env *env = call->env;
    struct variant *variant = find_or_infer(call, signature, fresh);
    if (!variant || !env->variants || !only_gives_scalars(variant))
        return variant;
    const struct scalar_signature scalars = {signature->kernel, signature_scalar_key(signature),
                                             env->owner};
    if (scalars.inputs)
        scalar_types_add(&env->variants->scalars, scalars, variant->outputs);
    return variant;
}

static bool build(struct kernel_call *call, struct variant *variant,
                  const struct signature *signature)
{
    const struct tlk_kernel *definition = &variant->kernel->definition;
    call->base.built = NULL;
    call->base.scratch_size = 0;
    if (definition->build) {
        atomic_fetch_add_explicit(&call->env->builds, 1, memory_order_relaxed);
        if (!call_stage(call, definition->build, signature, variant, true))
            return false;
        if (definition->unbuild)
            note_builder(variant, call);
    }
    if (definition->resize && !call_stage(call, definition->resize, signature, variant, true)) {
        unbuild(variant, call->base.built);
        return false;
    }
    variant->built = call->base.built;
    variant->scratch_size = call->base.scratch_size;
    return true;
}

bool variant_prepare(struct kernel_call *call, struct variant *variant,
                     const struct signature *signature)
{
    if (variant->prepared)
        return true;
    /* Waiting for another's endless build is as stuck as running it. */
    call->base.kernel = &variant->kernel->definition;
    const struct kernel_call *outer = running_enter(call);
    pthread_mutex_lock(&variant->building);
    running_leave(outer);
    const bool prepared = variant->prepared || build(call, variant, signature);
    variant->prepared = prepared;
    pthread_mutex_unlock(&variant->building);
    call->base.built = NULL;
    call->base.scratch_size = 0;
    return prepared;
}
