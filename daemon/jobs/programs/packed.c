#include "jobs/programs/packed.h"

#include "base/macros.h"
#include "base/mem.h"
#include "jobs/core/record.h"

void packed_parts_fini(struct packed_parts *packed)
{
    vec_each (&packed->list, blob)
        buffer_fini(blob);
    vec_fini(&packed->list);
}

bool packed_parts_add(struct packed_parts *packed, struct span program, struct error *error)
{
    mem_check(vec_push(&packed->list, (struct buffer){0}));
    return buffer_append(&vec_last(&packed->list), program.data, program.size) ||
           error_no_memory(error);
}

static void step(struct packed_parts *packed);

static void on_compiled(void *data, struct compiled *compiled, const struct error *error)
{
    struct packed_parts *packed = data;
    buffer_fini(&packed->list.items[packed->parts->list.count]);
    if (compiled)
        parts_add(packed->parts, compiled);
    else
        packed->failure = mem_copy(error, sizeof *error);
    packed->waiting = false;
    if (!packed->stepping)
        step(packed);
}

/* Small parts are compiled before the call returns, and a job may have any number of them. */
static void step(struct packed_parts *packed)
{
    packed->stepping = true;
    while (!packed->waiting && !packed->failure && packed->parts->list.count < packed->list.count) {
        const struct buffer *blob = &packed->list.items[packed->parts->list.count];
        packed->order.packed = (struct span){blob->data, blob->size};
        if (packed->parts->list.count && packed->parts->list.items[0].plan)
            packed->order.registry = packed->parts->list.items[0].plan->registry;
        packed->waiting = true;
        compile_program(packed->compiler, &packed->order, on_compiled, packed);
    }
    packed->stepping = false;
    if (packed->waiting)
        return;
    struct error *failure = packed->failure;
    packed->done(packed->data, failure);
    free(failure);
}

void packed_parts_compile(struct packed_parts *packed, struct compiler *compiler,
                          const struct compile_order *order, struct parts *parts,
                          store_done_fn *done, void *data)
{
    packed->compiler = compiler;
    packed->order = *order;
    packed->parts = parts;
    packed->done = done;
    packed->data = data;
    step(packed);
}
