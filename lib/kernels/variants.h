/*
 * A variant is a kernel specialised for one signature: its inputs' types and shapes, and the data
 * that infer and build look at. It holds what infer, build and resize found. The cache keeps the
 * most recently used ones, for each user apart. Any thread may call.
 */
#ifndef TASKLOOM_KERNELS_VARIANTS_H
#define TASKLOOM_KERNELS_VARIANTS_H

#include <pthread.h>

#include "base/list.h"
#include "kernels/call.h"
#include "kernels/scalar_types.h"

struct variant_key {
    struct digest signature;
    uint64_t kernel, owner;
};

struct variant {
    atomic_size_t references;
    const struct kernel *kernel;
    struct variant_key key;
    struct list link; /* the cache's */

    pthread_mutex_t building;
    atomic_bool prepared; /* `built` and `scratch_size` are final */
    void *built;
    size_t scratch_size;
    uint64_t builder_tag; /* the run and the task that a crash in unbuild is put down to */
    char *builder;

    struct shape outputs[]; /* if the kernel has infer */
};

/* Keeps up to `capacity` variants of kernels that build, and as many of those that don't. */
struct variant_cache *variant_cache_create(size_t capacity);

/* Before the registries of its kernels are destroyed. */
void variant_cache_destroy(struct variant_cache *cache);

struct variant_usage {
    uint64_t builds, shapes, capacity, hits, misses;
};

struct variant_usage variant_cache_usage(struct variant_cache *cache);

/* A call's inputs, as far as they are known. */
struct signature {
    const struct kernel *kernel;
    const struct value_view *inputs; /* with data where the kernel reads it, or it is constant */
    uint32_t count;
    uint32_t constants; /* bit i: input i is a constant of the graph */
};

static inline bool kernel_infer_reads(const struct kernel *kernel, uint32_t input)
{
    return kernel->definition.infer_reads >> (input < 31 ? input : 31) & 1;
}

/* A reference to the signature's variant, inferring it if it is `fresh`; NULL if infer fails. */
struct variant *variant_resolve(struct kernel_call *call, const struct signature *signature,
                                bool *fresh);

/* The type_list_key() of the inputs, or 0 unless they are all scalars. */
uint64_t signature_scalar_key(const struct signature *signature);

/* The outputs for inputs of this key, if variant_resolve() has found that they are scalars and that
 * the kernel needs nothing else of its variant. Otherwise NULL. It takes no lock. */
static inline const struct shape *variant_find_scalars(const struct kernel_env *env,
                                                       const struct kernel *kernel, uint64_t key)
{
    const struct scalar_types *table = (const struct scalar_types *)env->variants;
    return table ? scalar_types_find(table, (struct scalar_signature){kernel, key, env->owner})
                 : NULL;
}

/* Builds and resizes, unless that is done. A failure is not remembered. */
bool variant_prepare(struct kernel_call *call, struct variant *variant,
                     const struct signature *signature);

/* NULL is fine. */
void variant_release(struct variant *variant);

#endif
