/* One tile of a global alignment (Needleman and Wunsch): the work of one task.
 *
 * Cell (i, j) of the table is the best score for the first i letters of one sequence against the
 * first j of the other. It depends on the cells above it, to its left, and diagonally between
 * those. So a tile needs only the last row of the tile above it and the last column of the one to
 * its left.
 */
#ifndef ALIGN_TILE_H
#define ALIGN_TILE_H

#include <stddef.h>
#include <stdint.h>

enum {
    TILE = 32,
    MATCH = 2,
    MISMATCH = -1,
    GAP = -2
};

/* What a tile hands on. `bottom` starts one cell to the left of the tile, because that cell is the
 * corner that the tile below needs. */
struct tile_edges {
    int32_t bottom[1 + TILE];
    int32_t right[TILE];
};

static inline size_t tile_count(size_t letters)
{
    return (letters + TILE - 1) / TILE;
}

/* The last tile of a row or column may be smaller. */
static inline size_t tile_extent(size_t letters, size_t index)
{
    return letters - index * TILE < TILE ? letters - index * TILE : (size_t)TILE;
}

static inline int32_t larger(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

/* The sequence `down` runs along the rows, and `across` along the columns. `above` and `left` are
 * NULL at the table's border, where the scores are those of gaps alone. */
static inline void tile_fill(const char *down, size_t down_size, const char *across,
                             size_t across_size, size_t row, size_t column,
                             const struct tile_edges *above, const struct tile_edges *left,
                             struct tile_edges *out)
{
    const size_t height = tile_extent(down_size, row);
    const size_t width = tile_extent(across_size, column);
    struct tile_edges edges = {{0}, {0}};
    int32_t *const line = edges.bottom;
    for (size_t j = 0; j <= width; j++)
        line[j] = above ? above->bottom[j] : GAP * (int32_t)(column * TILE + j);
    for (size_t i = 0; i < height; i++) {
        const char letter = down[row * TILE + i];
        int32_t diagonal = line[0];
        int32_t score = line[0] = left ? left->right[i] : GAP * (int32_t)(row * TILE + i + 1);
        for (size_t j = 1; j <= width; j++) {
            const int32_t paired =
                diagonal + (letter == across[column * TILE + j - 1] ? MATCH : MISMATCH);
            diagonal = line[j];
            score = line[j] = larger(larger(paired, diagonal + GAP), score + GAP);
        }
        edges.right[i] = score;
    }
    *out = edges;
}

/* The score of the whole alignment, from the last tile. */
static inline int32_t tile_score(const struct tile_edges *last, size_t across_size)
{
    return last->bottom[tile_extent(across_size, tile_count(across_size) - 1)];
}

#endif
