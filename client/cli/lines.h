/* Passes commands' output on so that lines of different tasks never mix. The bytes stay exact, but
 * for a newline where one task's last line has none and another's follows.
 */
#ifndef TASKLOOM_CLIENT_CLI_LINES_H
#define TASKLOOM_CLIENT_CLI_LINES_H

#include "base/map.h"
#include "cli/console.h"
#include "taskloom.h"

/* Zero it, then set `console`, `direct`, `tag`, `all_results` and `hides_replays`. */
struct lines {
    struct console *console;
    const char *direct; /* the task, if any, whose unfinished lines are shown at once */
    bool tag;           /* put the task's name before each line */
    bool all_results;   /* standard error goes to standard output too */
    /* Leave out, on a terminal, what a task that was up to date printed when it last ran. */
    bool hides_replays;
    bool has_hidden;

    struct map unfinished;    /* of a struct buffer, by stream */
    struct buffer writers[2]; /* the attempt that wrote last to each of the console's streams */
    struct buffer key;
    struct buffer tagged;
};

/* A tl_log_options callback, whose context is the lines. */
void lines_take(const tl_chunk *chunk, void *context);

/* Shows what is still held, and releases it. */
void lines_fini(struct lines *lines);

#endif
