/* Between lib/graph's programs and views and their messages. Messages made here borrow. */
#ifndef TASKLOOM_PROTO_GRAPH_CODEC_H
#define TASKLOOM_PROTO_GRAPH_CODEC_H

#include "graph/program.h"
#include "proto/graph.pb-c.h"

/* Walks a sealed program in pieces. Zero it, and don't move it while `message` is in use. */
struct program_chunks {
    Wire__Program message;
    Wire__Graph graph;
    Wire__Graph *graphs[1];
    uint32_t next_graph;
    size_t next_column;
    size_t next_offset;
};

/* Makes `chunks->message` the next piece, with at most `budget` (64 or more) bytes of columns.
 * False when none is left. */
bool program_next_chunk(struct program_chunks *chunks, const struct program *program,
                        size_t budget);

/* Appends a piece, or a whole program, to what has arrived so far. */
bool program_append_chunk(struct program *program, const Wire__Program *chunk, struct error *error);

/* An opaque object becomes its type alone. */
Wire__Value value_to_wire(const struct value_view *view);
/* Checks the value. An absent one is "no value". */
bool value_from_wire(struct value_view *view, const Wire__Value *message, struct error *error);

/* Finds the parameter that a message is for, and checks and types its value. The view points into
 * the message or `scalar`. Gives the parameter's index, or GRAPH_NONE. A value that travels by
 * descriptor is only found: its view has no data and is not checked. */
uint32_t param_from_wire(const struct graph *graph, const Wire__NamedValue *message,
                         struct value_view *view, union view_scalar *scalar, struct error *error);

#endif
