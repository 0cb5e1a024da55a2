/* Aligned columns on standard output. A column with nothing in it is left out, and on a terminal
 * the widest ones are cut to fit.
 */
#ifndef TASKLOOM_CLIENT_CLI_TABLE_H
#define TASKLOOM_CLIENT_CLI_TABLE_H

#include "base/vec.h"
#include "cli/console.h"

enum alignment {
    ALIGN_LEFT,
    ALIGN_RIGHT
};

struct table_column {
    const char *title;
    enum alignment alignment;
    size_t width;
};

/* Zero it and set `console`. Titles and cells are safe text, which must last until it is printed.
 */
struct table {
    struct console *console;
    VEC(struct table_column) columns;
    VEC(const char *) cells;
};

void table_column(struct table *table, const char *title, enum alignment alignment);
/* Several, as in "NAME >SIZE", where ">" aligns one to the right. */
void table_columns(struct table *table, const char *titles);
/* Cells come row by row, after all the columns. */
void table_cell(struct table *table, const char *text);
/* Prints it, unless it has no rows, and releases it. */
void table_print(struct table *table);
/* The same, after a blank line. */
void table_print_apart(struct table *table);

#endif
