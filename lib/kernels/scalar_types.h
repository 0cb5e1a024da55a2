/*
 * What `infer` has declared for scalar inputs, when the outputs are scalars too.
 *
 * Such kernels may take nanoseconds, so finding their output types must cost no lock and no
 * reference count, as the variant cache does. Entries are only ever added, and last as long as the
 * table. When it is crowded, a signature is simply left to the variant cache. Any thread may call.
 */
#ifndef TASKLOOM_KERNELS_SCALAR_TYPES_H
#define TASKLOOM_KERNELS_SCALAR_TYPES_H

#include "kernels/registry.h"
#include "value/box.h"

enum {
    SCALAR_TYPES_BITS = 10,
    SCALAR_TYPES_SLOTS = 1 << SCALAR_TYPES_BITS,
    SCALAR_TYPES_PROBES = 8,
    TYPE_LIST_LONGEST = 14, /* types that a key can hold one by one */
};

/* A list of types, to be turned into one word. It starts zeroed. */
struct type_list {
    uint64_t latest; /* four bits each */
    uint32_t seen;   /* a bit for each type */
};

static inline void type_list_add(struct type_list *list, unsigned type)
{
    list->latest = list->latest << 4 | type;
    list->seen |= 1U << type;
}

/* Equal keys mean equal lists. 0 for a long list of several types, which has no key. */
static inline uint64_t type_list_key(struct type_list list, uint32_t count)
{
    if (count <= TYPE_LIST_LONGEST)
        return UINT64_C(1) << 4 * count | list.latest;
    return list.seen & (list.seen - 1) ? 0 : UINT64_C(1) << 63 | (uint64_t)count << 16 | list.seen;
}

struct scalar_signature {
    const struct kernel *kernel;
    uint64_t inputs; /* a type_list_key() */
    uint32_t owner;
};

struct scalar_types_entry {
    struct scalar_signature signature;
    struct shape outputs[];
};

/* Zeroed, it is empty. */
struct scalar_types {
    _Atomic(struct scalar_types_entry *) slots[SCALAR_TYPES_SLOTS];
};

void scalar_types_fini(struct scalar_types *table);

/* Copies the kernel's outputs, which must be scalars. */
void scalar_types_add(struct scalar_types *table, struct scalar_signature signature,
                      const struct shape *outputs);

static inline size_t scalar_types_slot(struct scalar_signature signature, size_t probe)
{
    const uint64_t mixed = (signature.inputs + (uintptr_t)signature.kernel + signature.owner) *
                           UINT64_C(0x9e3779b97f4a7c15);
    return ((mixed >> (64 - SCALAR_TYPES_BITS)) + probe) % SCALAR_TYPES_SLOTS;
}

/* The kernel's outputs, or NULL. */
static inline const struct shape *scalar_types_find(const struct scalar_types *table,
                                                    struct scalar_signature signature)
{
    for (size_t probe = 0; probe < SCALAR_TYPES_PROBES; probe++) {
        const struct scalar_types_entry *entry = atomic_load_explicit(
            &table->slots[scalar_types_slot(signature, probe)], memory_order_acquire);
        if (!entry)
            break;
        if (entry->signature.inputs == signature.inputs &&
            entry->signature.kernel == signature.kernel &&
            entry->signature.owner == signature.owner)
            return entry->outputs;
    }
    return NULL;
}

#endif
