#include "cli/lines.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>

/* A longer line is shown in pieces, so that memory stays bounded. */
enum {
    LONGEST_HELD_LINE = 4 << 20
};

/* A stream's key is which of the two it is, and then its writer: the attempt and the task. */
enum {
    KEY_WRITER_AT = 1,
    KEY_TASK_AT = KEY_WRITER_AT + sizeof(uint32_t)
};

static struct span span_from(struct span whole, size_t start)
{
    return (struct span){whole.data + start, whole.size - start};
}

static struct span with_tags(struct lines *lines, const struct console_stream *stream,
                             struct span task, struct span text)
{
    struct buffer *tagged = &lines->tagged;
    buffer_clear(tagged);
    for (bool fresh = !stream->mid_line; text.size; fresh = true) {
        const char *end = memchr(text.data, '\n', text.size);
        const size_t length = end ? (size_t)(end - text.data) + 1 : text.size;
        if (fresh) {
            text_escape(tagged, task.data, task.size);
            buffer_append_text(tagged, "\t");
        }
        buffer_append(tagged, text.data, length);
        text = span_from(text, length);
    }
    return (struct span){tagged->data, tagged->size};
}

static void show(struct lines *lines, struct span key, struct span text)
{
    if (text.size == 0)
        return;
    struct console *console = lines->console;
    const bool is_message = key.data[0] && !lines->all_results;
    struct console_stream *stream = is_message ? &console->messages : &console->results;
    struct buffer *last = &lines->writers[is_message && !console->merged];
    const struct span writer = span_from(key, KEY_WRITER_AT);
    if (!span_equal(writer, (struct span){last->data, last->size})) {
        console_end_line(console, stream);
        buffer_clear(last);
        buffer_append(last, writer.data, writer.size);
    }
    if (lines->tag)
        text = with_tags(lines, stream, span_from(key, KEY_TASK_AT), text);
    console_write(console, stream, text.data, text.size);
    if (lines->tagged.failed)
        stream->failure = ENOMEM;
}

static void release(struct lines *lines, struct span key, struct buffer *held)
{
    if (!held)
        return;
    show(lines, key, (struct span){held->data, held->size});
    buffer_fini(held);
    free(held);
}

/* False without memory or room. */
static bool hold(struct lines *lines, struct span key, struct span text)
{
    struct map_entry *entry = map_insert(&lines->unfinished, key.data, key.size);
    if (entry && !entry->value)
        entry->value = calloc(1, sizeof(struct buffer));
    struct buffer *held = entry ? entry->value : NULL;
    return held && held->size < LONGEST_HELD_LINE && buffer_append(held, text.data, text.size);
}

static void show_after_held(struct lines *lines, struct span key, struct span text)
{
    release(lines, key, map_remove(&lines->unfinished, key.data, key.size));
    show(lines, key, text);
}

void lines_take(const tl_chunk *chunk, void *context)
{
    struct lines *lines = context;
    const struct console *console = lines->console;
    if (lines->hides_replays && chunk->attempt == 0 &&
        (chunk->is_stderr ? console->messages.terminal : console->results.terminal)) {
        lines->has_hidden = true;
        return;
    }
    buffer_clear(&lines->key);
    buffer_append(&lines->key, &(uint8_t){chunk->is_stderr}, 1);
    buffer_append(&lines->key, &chunk->attempt, sizeof chunk->attempt);
    if (!buffer_append_text(&lines->key, chunk->task)) {
        lines->console->results.failure = ENOMEM;
        return;
    }
    const struct span key = {lines->key.data, lines->key.size};
    const struct span text = {chunk->data, chunk->size};
    if (chunk->is_last || (lines->direct && strcmp(lines->direct, chunk->task) == 0)) {
        show_after_held(lines, key, text);
        return;
    }
    const char *newline = memrchr(text.data, '\n', text.size);
    const size_t whole = newline ? (size_t)(newline - text.data) + 1 : 0;
    if (whole)
        show_after_held(lines, key, (struct span){text.data, whole});
    if (whole < text.size && !hold(lines, key, span_from(text, whole)))
        show_after_held(lines, key, span_from(text, whole));
}

void lines_fini(struct lines *lines)
{
    map_each (&lines->unfinished, entry)
        release(lines, (struct span){map_key(entry), entry->key_size}, entry->value);
    map_fini(&lines->unfinished);
    buffer_fini(&lines->writers[0]);
    buffer_fini(&lines->writers[1]);
    buffer_fini(&lines->key);
    buffer_fini(&lines->tagged);
}
