/* The alignment's plugin: cc -O2 -shared -fPIC -o align.so kernels.c */
#include <taskloom_kernel.h>

#include "tile.h"

static const struct tile_edges *edges_of(const struct tlk_value *value)
{
    return value->type == TLK_I32 && value->size == sizeof(struct tile_edges) ? value->data : NULL;
}

/* align_tile(down, across, [above], [left]). Tiles are the graph's first tasks, row by row, so a
 * task's position says which tile it is, and which neighbours it has. */
static int align_tile(struct tlk_call *call)
{
    const struct tlk_value *down = &call->in[0];
    const struct tlk_value *across = &call->in[1];
    const size_t columns = tile_count(across->size);
    if (down->type != TLK_BYTES || across->type != TLK_BYTES ||
        call->task >= tile_count(down->size) * columns)
        return tlk_fail(call, "wants two sequences that reach this tile");
    const size_t row = call->task / columns;
    const size_t column = call->task % columns;
    if (call->in_count != 2U + (row > 0) + (column > 0))
        return tlk_fail(call, "wants the tiles above it and to its left");
    const struct tile_edges *above = row ? edges_of(&call->in[2]) : NULL;
    const struct tile_edges *left = column ? edges_of(&call->in[call->in_count - 1]) : NULL;
    if ((row && !above) || (column && !left))
        return tlk_fail(call, "a neighbour is not a tile");
    const uint64_t cells = sizeof(struct tile_edges) / sizeof(int32_t);
    if (tlk_output(call, 0, TLK_I32, 1, &cells) != TLK_OK)
        return TLK_FAILED;
    tile_fill(down->data, down->size, across->data, across->size, row, column, above, left,
              call->out[0].data);
    return TLK_OK;
}

/* align_score(last tile, across) */
static int align_score(struct tlk_call *call)
{
    const struct tile_edges *last = edges_of(&call->in[0]);
    if (!last || call->in[1].size == 0)
        return tlk_fail(call, "wants a tile and a sequence");
    return tlk_return_i64(call, 0, tile_score(last, call->in[1].size));
}

TLK_PLUGIN(
    {.name = "align_tile", .run = align_tile, .min_inputs = 2, .max_inputs = 4, .outputs = 1},
    {.name = "align_score", .run = align_score, .min_inputs = 2, .max_inputs = 2, .outputs = 1})
