/* The command line's two output streams, and what a terminal adds to them: colour, a width, and a
 * status line that stays below everything else.
 *
 * Results gather in `out` and leave with console_flush(). Text that came from a user or a daemon
 * goes through console_safe() before it is shown.
 */
#ifndef TASKLOOM_CLIENT_CLI_CONSOLE_H
#define TASKLOOM_CLIENT_CLI_CONSOLE_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/json_out.h"

#include <stdint.h>

enum colour {
    COLOUR_PLAIN,
    COLOUR_BOLD,
    COLOUR_DIM,
    COLOUR_RED,
    COLOUR_GREEN,
    COLOUR_YELLOW,
    COLOUR_CYAN,
};

struct console_stream {
    int fd;
    bool terminal; /* one that can move its cursor */
    bool colour;
    bool mid_line; /* the last byte written did not end a line */
    int failure;   /* the errno of the first write that failed */
};

struct console {
    struct console_stream results;
    struct console_stream messages;
    bool merged; /* both streams go to the same place */
    bool results_are_piped;
    bool terminal_is_shared; /* another program may be writing to it */
    size_t status_columns;   /* the width for which the status was drawn; 0 if none is shown */
    bool holds_results;      /* `out` is never flushed just for its size */
    struct buffer out;
    struct arena scratch; /* for text that lasts until console_forget() */
};

void console_init(struct console *console);
void console_fini(struct console *console);

/* Writes exact bytes at once, out of the status line's way. */
void console_write(struct console *console, struct console_stream *stream, const void *data,
                   size_t size);
/* Ends a line that was left open, so that what follows starts its own. */
void console_end_line(struct console *console, struct console_stream *stream);

void console_print(struct console *console, const char *format, ...) PRINTF_LIKE(2, 3);
void console_flush(struct console *console);
/* For those who append to `out` themselves, so that a long result doesn't pile up in memory. */
void console_flush_if_full(struct console *console);

/* A result that is one JSON object on a line. Write its members in between. */
struct json_out console_begin_json(struct console *console);
void console_end_json(struct console *console, struct json_out *json);

/* A whole line on standard error; the second with the program's name before it. */
void console_say(struct console *console, const char *format, ...) PRINTF_LIKE(2, 3);
void console_warn(struct console *console, const char *format, ...) PRINTF_LIKE(2, 3);

/* Shows `line`, which must fit the width, until the next write. NULL takes it away. */
void console_status(struct console *console, const char *line);
/* Whether there is a terminal for it, with this process in its foreground. */
bool console_can_show_status(const struct console *console);

/* These return text that lasts until console_forget(). */
const char *console_format(struct console *console, const char *format, ...) PRINTF_LIKE(2, 3);
/* With control characters and broken UTF-8 spelt out. */
const char *console_safe(struct console *console, const char *text);
const char *console_safe_span(struct console *console, struct span text);
/* In a colour, if the stream has colours. */
const char *console_paint(struct console *console, const struct console_stream *stream,
                          enum colour colour, const char *text);
/* As one word of a shell command. */
const char *console_quote(struct console *console, const char *text);
/* "1 task", "2 tasks". */
const char *console_count(struct console *console, uint64_t count, const char *noun);
void console_forget(struct console *console);

struct screen_size {
    size_t columns;
    size_t rows;
};

/* As it is now. What is not a terminal has no bounds. */
struct screen_size stream_size(const struct console_stream *stream);

/* The colour of a job's or a task's state. */
enum colour colour_of_state(const char *state);

#endif
