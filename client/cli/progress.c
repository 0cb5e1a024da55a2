#include "cli/progress.h"

#include "base/clock.h"
#include "base/macros.h"
#include "base/units.h"
#include "cli/width.h"

#include <inttypes.h>
#include <stdlib.h>

/* The first drawing waits one interval too, so a quick job shows no bar. */
#define DRAWING_INTERVAL (100 * MILLISECOND)
#define LEAST_TIME_TO_ESTIMATE (2 * SECOND)

enum {
    WIDEST_BAR = 30,
    NARROWEST_BAR = 5
};

void progress_init(struct progress_bar *progress, struct cli *cli)
{
    const uint64_t now = clock_now();
    *progress =
        (struct progress_bar){.cli = cli, .began = now, .next_drawing = now + DRAWING_INTERVAL};
}

void progress_fini(struct progress_bar *progress)
{
    buffer_fini(&progress->running);
    map_fini(&progress->notices);
}

static uint64_t ended(const tl_counts *tasks)
{
    return tasks->succeeded + tasks->failed + tasks->cancelled + tasks->skipped;
}

static void show_notices(struct progress_bar *progress, const char *const *notices)
{
    struct console *console = &progress->cli->console;
    for (; *notices; notices++) {
        struct map_entry *seen = map_insert(&progress->notices, MAP_TEXT(*notices));
        if (!seen || seen->number++ == 0)
            console_warn(console, "%s", console_safe(console, *notices));
    }
}

void progress_update(tl_reply *reply, void *context)
{
    struct progress_bar *progress = context;
    const tl_report *report = tl_report_of(reply);
    if (!cli_has(progress->cli, FLAG_JSON))
        show_notices(progress, report->notices);
    progress->state = report->state;
    progress->tasks = report->tasks;
    if (!progress->first_time) {
        uint64_t age = 0;
        progress->first_time = clock_now();
        progress->first_ended = ended(&report->tasks);
        if (units_from_seconds(report->seconds, &age, NULL) && age < progress->first_time)
            progress->began = progress->first_time - age;
    }
    buffer_clear(&progress->running);
    for (const char *const *name = report->running; *name; name++) {
        buffer_append_text(&progress->running, " ");
        text_escape(&progress->running, *name, strlen(*name));
    }
}

static bool terminal_has_utf8(void)
{
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *locale = getenv(variables[i]);
        if (locale && *locale)
            return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}

static const char *repeat(struct console *console, enum colour colour, const char *piece,
                          size_t times)
{
    const char *text = "";
    for (size_t i = 0; i < times; i++)
        text = console_format(console, "%s%s", text, piece);
    return console_paint(console, &console->messages, colour, text);
}

static const char *bar(struct console *console, const tl_counts *tasks, size_t width)
{
    if (tasks->total < 2 || width < NARROWEST_BAR)
        return "";
    const double share = (double)ended(tasks) / (double)tasks->total;
    const size_t full = (size_t)(MIN(share, 1) * (double)width);
    const bool fine = terminal_has_utf8();
    return console_format(
        console, "%s%s ",
        repeat(console, tasks->failed ? COLOUR_RED : COLOUR_GREEN, fine ? "█" : "#", full),
        repeat(console, COLOUR_DIM, fine ? "░" : ".", width - full));
}

static const char *clock_face(struct console *console, uint64_t nanoseconds)
{
    const uint64_t seconds = nanoseconds / SECOND;
    if (seconds < 3600)
        return console_format(console, "%" PRIu64 ":%02" PRIu64, seconds / 60, seconds % 60);
    return console_format(console, "%" PRIu64 ":%02" PRIu64 ":%02" PRIu64, seconds / 3600,
                          seconds / 60 % 60, seconds % 60);
}

static const char *outlook(const struct progress_bar *progress, uint64_t now)
{
    if (progress->state != TL_JOB_RUNNING)
        return progress->state == TL_JOB_PAUSED   ? "  paused"
               : progress->state == TL_JOB_QUEUED ? "  queued"
                                                  : "";
    const uint64_t done = ended(&progress->tasks);
    const uint64_t watched = now - progress->first_time;
    if (watched < LEAST_TIME_TO_ESTIMATE || done < progress->first_ended + 3 ||
        done >= progress->tasks.total)
        return "";
    const double left = (double)watched * (double)(progress->tasks.total - done) /
                        (double)(done - progress->first_ended);
    struct console *console = &progress->cli->console;
    return console_format(console, "  %s left", clock_face(console, (uint64_t)MIN(left, 1e18)));
}

static const char *status_line(const struct progress_bar *progress, uint64_t now)
{
    struct console *console = &progress->cli->console;
    const struct console_stream *stream = &console->messages;
    const tl_counts *tasks = &progress->tasks;
    const size_t columns = stream_size(stream).columns - 1;
    const char *failed =
        tasks->failed ? console_format(console, "  %" PRIu64 " failed", tasks->failed) : "";
    const char *running =
        tasks->running ? console_format(console, "  %" PRIu64 " running", tasks->running) : "";
    const char *line =
        console_format(console, "%s%" PRIu64 "/%" PRIu64 "%s  %s%s%s %s",
                       bar(console, tasks, MIN(columns / 4, WIDEST_BAR)), ended(tasks),
                       tasks->total, console_paint(console, stream, COLOUR_RED, failed),
                       clock_face(console, now - progress->began), outlook(progress, now), running,
                       console_paint(console, stream, COLOUR_DIM, buffer_text(&progress->running)));
    return width_fit(console, line, columns);
}

double progress_draw(struct progress_bar *progress)
{
    struct cli *cli = progress->cli;
    if (!cli->console.messages.terminal || cli_has(cli, FLAG_QUIET) || cli_has(cli, FLAG_JSON))
        return TL_FOREVER;
    const uint64_t now = clock_now();
    if (now >= progress->next_drawing) {
        progress->next_drawing = now + DRAWING_INTERVAL;
        if (progress->first_time && console_can_show_status(&cli->console))
            console_status(&cli->console, status_line(progress, now));
        console_forget(&cli->console);
    }
    return (double)(progress->next_drawing - now) / SECOND;
}
