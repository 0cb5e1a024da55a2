#include "cli/tail.h"

#include "base/text.h"

enum {
    LAST_BYTES = 4096
};

static void keep_chunk(const tl_chunk *chunk, void *context)
{
    struct buffer *tails = context;
    buffer_append(&tails[chunk->is_stderr], chunk->data, chunk->size);
}

/* A line as it would have stayed on a terminal: without colours, and from its last return on. */
static const char *settled_line(struct console *console, struct span line)
{
    struct buffer plain = {0};
    for (size_t at = 0; at < line.size; at++) {
        if (line.data[at] == '\033' && at + 1 < line.size && line.data[at + 1] == '[') {
            for (at += 2; at < line.size && line.data[at] < '@';)
                at++;
        } else if (line.data[at] == '\r') {
            buffer_clear(&plain);
        } else {
            buffer_append(&plain, line.data[at] == '\t' ? " " : line.data + at, 1);
        }
    }
    const char *safe = console_safe_span(console, (struct span){buffer_text(&plain), plain.size});
    buffer_fini(&plain);
    return safe;
}

static void add_last_lines(struct tail *tail, struct console *console, const struct buffer *text)
{
    struct span lines[TAIL_LINES];
    size_t count = 0;
    struct span rest = {buffer_text(text), text->size};
    for (struct span line; text_next_item(&rest, &line);)
        lines[count++ % TAIL_LINES] = line;
    for (size_t i = count > TAIL_LINES ? count - TAIL_LINES : 0; i < count; i++)
        tail->lines[tail->count++] = settled_line(console, lines[i % TAIL_LINES]);
}

struct tail tail_fetch(struct cli *cli, tl_job job, const char *task, double seconds)
{
    struct buffer streams[2] = {{0}, {0}};
    tl_reply *reply =
        tl_logs(cli->client, job,
                &(tl_log_options){
                    .callback = keep_chunk, .context = streams, .task = task, .tail = LAST_BYTES});
    tl_ready(reply, seconds);
    tl_release(reply);
    struct tail tail = {0};
    for (size_t i = 0; i < 2; i++) {
        add_last_lines(&tail, &cli->console, &streams[i]);
        buffer_fini(&streams[i]);
    }
    return tail;
}
