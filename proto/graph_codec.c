#include "proto/graph_codec.h"

#include "base/macros.h"

#include <assert.h>

/* A Graph message's fields are the columns, in the same order. */
static ProtobufCBinaryData *column_field(const Wire__Graph *message, size_t column)
{
    assert(wire__graph__descriptor.n_fields == GRAPH_COLUMN_COUNT);
    return unconst((const char *)message + wire__graph__descriptor.fields[column].offset);
}

bool program_next_chunk(struct program_chunks *chunks, const struct program *program, size_t budget)
{
    if (chunks->next_graph >= program->graphs.count)
        return false;
    const struct graph *graph = program_graph(program, chunks->next_graph);
    wire__program__init(&chunks->message);
    wire__graph__init(&chunks->graph);
    chunks->graphs[0] = &chunks->graph;
    chunks->message.graphs = chunks->graphs;
    chunks->message.n_graphs = 1;
    chunks->message.first_graph = chunks->next_graph;

    for (; chunks->next_column < GRAPH_COLUMN_COUNT; chunks->next_column++) {
        const struct span bytes = graph_column_bytes(graph, chunks->next_column);
        const size_t room = budget - budget % graph_column_item_size(chunks->next_column);
        const size_t size = MIN(bytes.size - chunks->next_offset, room);
        if (size)
            *column_field(&chunks->graph, chunks->next_column) =
                (ProtobufCBinaryData){size, unconst(bytes.data + chunks->next_offset)};
        budget -= size;
        chunks->next_offset += size;
        if (chunks->next_offset < bytes.size)
            return true;
        chunks->next_offset = 0;
    }
    chunks->next_column = 0;
    chunks->next_graph++;
    return true;
}

bool program_append_chunk(struct program *program, const Wire__Program *chunk, struct error *error)
{
    if (chunk->first_graph > program->graphs.count)
        return error_set(error, ERROR_INVALID, "graph %u arrived before graph %zu",
                         chunk->first_graph, program->graphs.count);
    for (uint32_t i = 0; i < chunk->n_graphs; i++) {
        for (size_t column = 0; column < GRAPH_COLUMN_COUNT; column++) {
            const ProtobufCBinaryData *field = column_field(chunk->graphs[i], column);
            const struct span bytes = {(const char *)field->data, field->len};
            if (!program_append(program, chunk->first_graph + i, column, bytes, error))
                return false;
        }
    }
    return true;
}

Wire__Value value_to_wire(const struct value_view *view)
{
    Wire__Value message = WIRE__VALUE__INIT;
    message.type = (Wire__ValueType)view->type;
    if (view->type != VALUE_OPAQUE) {
        message.n_dims = view->rank;
        message.dims = unconst(view->dims);
        message.data = (ProtobufCBinaryData){view->size, unconst(view->data)};
    }
    return message;
}

bool value_from_wire(struct value_view *view, const Wire__Value *message, struct error *error)
{
    *view = (struct value_view){0};
    if (message)
        *view = (struct value_view){(enum value_type)message->type, (uint32_t)message->n_dims,
                                    message->dims, message->data.data, message->data.len};
    return view_check(view, error);
}

uint32_t param_from_wire(const struct graph *graph, const Wire__NamedValue *message,
                         struct value_view *view, union view_scalar *scalar, struct error *error)
{
    const uint32_t ref = graph_find(graph, message->name);
    if (ref_tag(ref) != REF_PARAM) {
        struct nearest nearest = {.wrong = message->name};
        vec_each (&graph->params, param)
            nearest_offer(&nearest, graph_text(graph, param->name));
        error_format(error, ERROR_INVALID, "the graph has no parameter \"%s\"%s", message->name,
                     nearest_hint(&nearest));
        return GRAPH_NONE;
    }
    const bool by_descriptor = message->value && message->value->memfd;
    bool sound = value_from_wire(view, message->value, error) || by_descriptor;
    if (sound && message->untyped && !by_descriptor) {
        const uint32_t fallback = graph->params.items[ref_index(ref)].ref;
        const enum value_type type =
            fallback == GRAPH_NONE ? VALUE_NONE : graph_constant(graph, fallback).type;
        sound = view_from_text(view, scalar, (struct span){view->data, view->size}, type, error);
    }
    if (!sound)
        error_format_prefix(error, "parameter %s", message->name);
    return sound ? ref_index(ref) : GRAPH_NONE;
}
