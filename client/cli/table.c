#include "cli/table.h"

#include "base/macros.h"
#include "cli/width.h"

enum {
    GAP = 2,
    NARROWEST_CUT = 10
};

void table_column(struct table *table, const char *title, enum alignment alignment)
{
    if (!vec_push(&table->columns, (struct table_column){title, alignment, 0}))
        table->console->out.failed = true;
}

void table_columns(struct table *table, const char *titles)
{
    for (const char *at = titles; *at; at += strspn(at, " ")) {
        const bool right = *at == '>';
        const int length = (int)strcspn(at + right, " ");
        table_column(table, console_format(table->console, "%.*s", length, at + right),
                     right ? ALIGN_RIGHT : ALIGN_LEFT);
        at += right + length;
    }
}

void table_cell(struct table *table, const char *text)
{
    if (!vec_push(&table->cells, text))
        table->console->out.failed = true;
}

/* Returns the width of a whole row. */
static size_t measure_columns(struct table *table)
{
    for (size_t i = 0; i < table->cells.count; i++) {
        struct table_column *column = &table->columns.items[i % table->columns.count];
        const size_t width = width_of(table->cells.items[i]);
        column->width = MAX(column->width, width);
    }
    size_t total = 0;
    vec_each (&table->columns, column) {
        if (column->width == 0)
            continue;
        column->width = MAX(column->width, width_of(column->title));
        total += column->width + (total ? GAP : 0);
    }
    return total;
}

static void fit_columns(struct table *table, size_t room)
{
    for (size_t total = measure_columns(table); total > room; total--) {
        struct table_column *widest = table->columns.items;
        vec_each (&table->columns, column) {
            if (column->width >= widest->width)
                widest = column;
        }
        if (widest->width <= NARROWEST_CUT)
            return;
        widest->width--;
    }
}

/* `cells` is NULL for the titles. */
static void print_row(const struct table *table, const char *const *cells, size_t room)
{
    struct console *console = table->console;
    struct buffer line = {0};
    size_t owed = 0; /* spaces, which are written only if something follows them */
    for (size_t i = 0; i < table->columns.count; i++) {
        const struct table_column *column = &table->columns.items[i];
        if (column->width == 0)
            continue;
        const char *text =
            cells ? cells[i]
                  : console_paint(console, &console->results, COLOUR_BOLD, column->title);
        text = width_fit(console, text, column->width);
        const size_t padding = column->width - width_of(text);
        const size_t before = column->alignment == ALIGN_RIGHT ? padding : 0;
        owed += before;
        if (*text) {
            buffer_printf(&line, "%*s%s", (int)owed, "", text);
            owed = 0;
        }
        owed += padding - before + GAP;
    }
    console_print(console, "%s\n", width_fit(console, buffer_text(&line), room));
    console->out.failed |= line.failed;
    buffer_fini(&line);
}

void table_print(struct table *table)
{
    const size_t columns = table->columns.count;
    if (columns > 0 && table->cells.count >= columns) {
        const size_t room = stream_size(&table->console->results).columns;
        fit_columns(table, room);
        print_row(table, NULL, room);
        for (size_t at = 0; at + columns <= table->cells.count; at += columns)
            print_row(table, table->cells.items + at, room);
    }
    vec_fini(&table->columns);
    vec_fini(&table->cells);
}

void table_print_apart(struct table *table)
{
    if (table->cells.count)
        console_print(table->console, "\n");
    table_print(table);
}
