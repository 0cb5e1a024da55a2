#include "api/named_values.h"

#include "base/io.h"
#include "base/mem.h"
#include "proto/graph_codec.h"

static bool take_enclosed(struct request *request, const Wire__Value *wire, struct value *value,
                          struct error *error)
{
    Wire__Value first = *wire;
    first.memfd = 1;
    int fd = request_take_descriptor(request, wire->memfd - 1);
    const bool mapped = value_from_message(value, &first, &fd, fd >= 0, error);
    io_close(&fd);
    return mapped;
}

bool run_params_take(struct request *request, const struct graph *graph,
                     Wire__NamedValue *const *params, size_t count, struct value *values,
                     struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        struct value_view view;
        union view_scalar scalar;
        const uint32_t index = param_from_wire(graph, params[i], &view, &scalar, error);
        if (index == GRAPH_NONE)
            return false;
        const Wire__Value *wire = params[i]->value;
        value_release(&values[index]);
        if (!(wire && wire->memfd ? take_enclosed(request, wire, &values[index], error)
                                  : value_from_view(&values[index], &view, error)))
            return error_prefix(error, "parameter \"%s\"", params[i]->name);
    }
    return true;
}

bool named_value_take(struct request *request, const Wire__NamedValue *named, struct value *value,
                      struct error *error)
{
    const Wire__Value *wire = named->value;
    struct value_view view;
    union view_scalar scalar;
    if (wire && wire->memfd)
        return take_enclosed(request, wire, value, error);
    return value_from_wire(&view, wire, error) &&
           (!named->untyped || view_from_text(&view, &scalar, (struct span){view.data, view.size},
                                              VALUE_NONE, error)) &&
           value_from_view(value, &view, error);
}

Wire__NamedValue *named_value_to_wire(const char *name, struct value value, struct arena *arena)
{
    struct value_holder {
        Wire__NamedValue named;
        Wire__Value wire;
        struct value value; /* a scalar's bytes are in here */
    } *holder = mem_must(arena_new(arena, struct value_holder));
    holder->value = value;
    const struct value_view view = value_view_of(&holder->value);
    holder->wire = value_to_wire(&view);
    wire__named_value__init(&holder->named);
    holder->named.name = unconst(name);
    holder->named.value = &holder->wire;
    return &holder->named;
}

Wire__NamedValue *named_value_enclose(struct request *request, const char *name, struct value value,
                                      uint32_t *enclosed)
{
    Wire__NamedValue *named = named_value_to_wire(name, value, request_arena(request));
    if (!value.boxed || !request_peer(request)->takes_descriptors ||
        *enclosed == FRAME_MAX_DESCRIPTORS)
        return named;
    struct enclosures one = {0};
    const Wire__Value message = value_to_message(&value, &one);
    if (one.count && request_attach_descriptor(request, one.fds[0], NULL)) {
        *named->value = message;
        named->value->memfd = ++*enclosed;
    }
    enclosures_fini(&one);
    return named;
}
