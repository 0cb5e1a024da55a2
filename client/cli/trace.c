/* A job's timeline in Chrome's Trace Event format, which Perfetto opens. */
#include "cli/actions.h"
#include "cli/timeline.h"

#include <inttypes.h>

struct trace_writer {
    struct console *console;
    struct json_out json;
};

/* The format counts in microseconds. Three decimals keep every nanosecond, as a double might not.
 */
static void write_time(struct trace_writer *writer, const char *key, uint64_t nanoseconds)
{
    json_out_raw(&writer->json, key,
                 console_format(writer->console, "%" PRIu64 ".%03" PRIu64, nanoseconds / 1000,
                                nanoseconds % 1000));
}

/* The event happens at the start of `bar`, on its track; with NULL, it is about the whole job. */
static void begin_event(struct trace_writer *writer, const char *phase, const char *name,
                        const struct bar *bar)
{
    json_out_begin_object(&writer->json, NULL);
    json_out_text(&writer->json, "ph", phase);
    json_out_text(&writer->json, "name", console_safe(writer->console, name));
    json_out_unsigned(&writer->json, "pid", 1);
    if (bar) {
        json_out_unsigned(&writer->json, "tid", bar->track + 2);
        write_time(writer, "ts", bar->start);
    }
}

static void end_event(struct trace_writer *writer)
{
    json_out_end_object(&writer->json);
    console_flush_if_full(writer->console);
    console_forget(writer->console);
}

/* Names the job, or the track of `bar`. */
static void write_label(struct trace_writer *writer, const struct bar *bar, const char *label)
{
    begin_event(writer, "M", bar ? "thread_name" : "process_name", bar);
    json_out_begin_object(&writer->json, "args");
    json_out_text(&writer->json, "name", console_safe(writer->console, label));
    json_out_end_object(&writer->json);
    end_event(writer);
}

static void write_bar(struct trace_writer *writer, const struct bar *bar)
{
    begin_event(writer, "X", timeline_bar_name(writer->console, bar), bar);
    write_time(writer, "dur", bar->span->duration);
    json_out_text(&writer->json, "cat", bar->span->kind);
    json_out_begin_object(&writer->json, "args");
    json_out_text(&writer->json, "state", bar->span->state);
    json_out_bool(&writer->json, "critical", bar->critical);
    json_out_end_object(&writer->json);
    end_event(writer);
}

/* An arrow is two "flow" events with one id. The second binds to the bar that encloses it. */
static void write_arrow_end(struct trace_writer *writer, const struct bar *bar, size_t id,
                            bool is_head)
{
    begin_event(writer, is_head ? "f" : "s", "after", bar);
    json_out_text(&writer->json, "cat", "edge");
    json_out_unsigned(&writer->json, "id", id);
    if (is_head)
        json_out_text(&writer->json, "bp", "e");
    end_event(writer);
}

static void write_arrows(struct trace_writer *writer, const struct timeline *timeline)
{
    const uint32_t *edges = timeline->source.edges;
    for (size_t i = 0; i < timeline->source.edge_count; i++) {
        const struct bar *from = timeline->tasks[edges[2 * i]].last;
        const struct bar *to = timeline->tasks[edges[2 * i + 1]].first;
        /* After a retry, a task may be older than what it depends on. */
        if (!from || !to || from->start > to->start)
            continue;
        write_arrow_end(writer, from, i + 1, false);
        write_arrow_end(writer, to, i + 1, true);
    }
}

static void write_trace(struct console *console, tl_job job, const struct timeline *timeline)
{
    struct trace_writer writer = {console, console_begin_json(console)};
    json_out_text(&writer.json, "displayTimeUnit", "ns");
    json_out_begin_array(&writer.json, "traceEvents");
    write_label(&writer, NULL, console_format(console, "job %" PRIu64, job));
    for (size_t i = 0; i < timeline->bar_count; i++) {
        const struct bar *bar = &timeline->bars[i];
        if (timeline_starts_track(timeline, i))
            write_label(&writer, bar, timeline_track_name(console, bar));
        write_bar(&writer, bar);
    }
    write_arrows(&writer, timeline);
    json_out_end_array(&writer.json);
    console_end_json(console, &writer.json);
}

void verb_trace(struct cli *cli)
{
    struct timeline timeline = {0};
    tl_job job = 0;
    if (cli_job(cli, cli_operand(cli, 0), &job) && timeline_init(&timeline, cli, job))
        write_trace(&cli->console, job, &timeline);
    timeline_fini(&timeline);
}
