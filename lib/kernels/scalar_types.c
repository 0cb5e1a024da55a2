#include "kernels/scalar_types.h"

#include "base/mem.h"

void scalar_types_fini(struct scalar_types *table)
{
    for (size_t slot = 0; slot < SCALAR_TYPES_SLOTS; slot++)
        free(atomic_load(&table->slots[slot]));
}

/* Two threads may add one signature at once, which only wastes a slot. */
void scalar_types_add(struct scalar_types *table, struct scalar_signature signature,
                      const struct shape *outputs)
{
    if (scalar_types_find(table, signature))
        return;
    const size_t size = signature.kernel->definition.outputs * sizeof *outputs;
    struct scalar_types_entry *entry = mem_must(malloc(sizeof *entry + size));
    entry->signature = signature;
    memcpy(entry->outputs, outputs, size);
    for (size_t probe = 0; probe < SCALAR_TYPES_PROBES; probe++) {
        struct scalar_types_entry *empty = NULL;
        if (atomic_compare_exchange_strong(&table->slots[scalar_types_slot(signature, probe)],
                                           &empty, entry))
            return;
    }
    free(entry);
}
