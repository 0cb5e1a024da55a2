/* A job's timeline in Chrome's Trace Event format, which Perfetto opens. */
#include "cli/actions.h"
#include "cli/document.h"
#include "cli/timeline.h"

#include <inttypes.h>

/* The format counts in microseconds. */
#define TIME "%" PRIu64 ".%03" PRIu64
#define MICROSECONDS(nanoseconds) (nanoseconds) / 1000, (nanoseconds) % 1000

/* Leaves the event's object open. */
static void begin_event(struct console *console, const char *phase, const struct bar *bar)
{
    console_print(console, ",\n{\"ph\": \"%s\", \"pid\": 1, \"tid\": %" PRIu32 ", \"ts\": " TIME,
                  phase, bar->track + 2, MICROSECONDS(bar->start));
}

static void print_track(struct cli *cli, const struct bar *bar)
{
    struct console *console = &cli->console;
    begin_event(console, "M", bar);
    console_print(console, ", \"name\": \"thread_name\", \"args\": {\"name\": %s}}",
                  format_json(cli, timeline_track_name(console, bar)));
}

static void print_bar(struct cli *cli, const struct bar *bar)
{
    struct console *console = &cli->console;
    const tl_span *span = bar->span;
    begin_event(console, "X", bar);
    console_print(console,
                  ", \"dur\": " TIME ", \"cat\": \"%s\", \"name\": %s, "
                  "\"args\": {\"state\": \"%s\", \"critical\": %s}}",
                  MICROSECONDS(span->duration), span->kind,
                  format_json(cli, timeline_bar_name(console, bar)), span->state,
                  bar->critical ? "true" : "false");
}

static void print_arrows(struct console *console, const struct timeline *timeline)
{
    const uint32_t *edges = timeline->source.edges;
    for (size_t i = 0; i < timeline->source.edge_count; i++) {
        const struct bar *from = timeline->tasks[edges[2 * i]].last;
        const struct bar *to = timeline->tasks[edges[2 * i + 1]].first;
        /* After a retry, a task may be older than what it depends on. */
        if (!from || !to || from->start > to->start)
            continue;
        begin_event(console, "s", from);
        console_print(console, ", \"cat\": \"edge\", \"name\": \"after\", \"id\": %zu}", i + 1);
        begin_event(console, "f", to);
        console_print(console,
                      ", \"cat\": \"edge\", \"name\": \"after\", \"id\": %zu, \"bp\": \"e\"}",
                      i + 1);
    }
}

void verb_trace(struct cli *cli)
{
    struct console *console = &cli->console;
    struct timeline timeline = {0};
    tl_job job = 0;
    if (cli_job(cli, cli_operand(cli, 0), &job) && timeline_init(&timeline, cli, job)) {
        console_print(
            console,
            "{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n{\"ph\": \"M\", \"pid\": 1, "
            "\"name\": \"process_name\", \"args\": {\"name\": \"job %" PRIu64 "\"}}",
            job);
        for (size_t i = 0; i < timeline.bar_count; i++) {
            if (timeline_starts_track(&timeline, i))
                print_track(cli, &timeline.bars[i]);
            print_bar(cli, &timeline.bars[i]);
            console_forget(console);
        }
        print_arrows(console, &timeline);
        console_print(console, "\n]}\n");
    }
    timeline_fini(&timeline);
}
