/* The alignment's graph: a task for each tile, which waits for the tiles above it and to its left.
 */
#ifndef ALIGN_GRAPH_H
#define ALIGN_GRAPH_H

#include <taskloom.h>

#include "tile.h"

/* Neither sequence may be empty. The graph's output is "score". */
static inline void add_alignment(tl_graph *graph, tl_value down, tl_value across)
{
    const tl_ref down_letters = tl_constant(graph, down);
    const tl_ref across_letters = tl_constant(graph, across);
    const size_t rows = tile_count(down.size);
    const tl_task columns = (tl_task)tile_count(across.size);
    tl_task tile = 0;
    for (size_t row = 0; row < rows; row++) {
        for (tl_task column = 0; column < columns; column++) {
            tile = tl_compute(graph, NULL, "align_tile"); /* tasks are numbered from 0 */
            tl_input(graph, tile, down_letters);
            tl_input(graph, tile, across_letters);
            if (row > 0)
                tl_input(graph, tile, tile - columns);
            if (column > 0)
                tl_input(graph, tile, tile - 1);
        }
    }
    const tl_task score = tl_compute(graph, "score", "align_score");
    tl_input(graph, score, tile);
    tl_input(graph, score, across_letters);
    tl_export(graph, "score", score);
}

#endif
