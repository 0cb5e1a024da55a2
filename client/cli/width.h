/* How much of a terminal's line text takes. The text is already safe, and may have colours. */
#ifndef TASKLOOM_CLIENT_CLI_WIDTH_H
#define TASKLOOM_CLIENT_CLI_WIDTH_H

#include "cli/console.h"

size_t width_of(const char *text);

/* The text, or as much as fits in `columns` with "..." at its end. */
const char *width_fit(struct console *console, const char *text, size_t columns);

#endif
