/* Keeps the memory of a very large graph's columns for the next such graph. malloc() maps fresh
 * pages for every block of that size, and clearing them would be a large part of the graph's cost.
 *
 * The spares belong to the process, as its heap does: at most one for each column. Any thread. */
#ifndef TASKLOOM_GRAPH_SPARE_COLUMNS_H
#define TASKLOOM_GRAPH_SPARE_COLUMNS_H

#include "graph/program.h"

/* None is kept before this. A process that calls it must drop them once it is quiet. */
void spare_columns_enable(void);
bool spare_columns_exist(void);
void spare_columns_drop(void);

/* Keeps or frees the memory of the column at that position. */
void spare_columns_give(size_t column, void *items);

/* Moves a column that is about to grow large into the spare, if there is one. */
void spare_columns_take(size_t column, struct graph_column *content, size_t extra);

/* Once a program is whole, gives back what its columns hold far beyond their needs. */
void spare_columns_fit(struct program *program);

#endif
