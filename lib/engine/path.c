/* A task's path is known from its end, so it is written backwards. */
#include "engine/activity.h"

struct writer {
    char *begin;
    size_t room;   /* before what has been written */
    size_t length; /* of the whole, whether it fits or not */
};

static void prepend(struct writer *writer, const char *text, size_t size)
{
    const size_t fits = MIN(size, writer->room);
    writer->length += size;
    writer->room -= fits;
    if (fits)
        memcpy(writer->begin + writer->room, text + size - fits, fits);
}

static void prepend_number(struct writer *writer, uint64_t number)
{
    do
        prepend(writer, &"0123456789"[number % 10], 1);
    while (number /= 10);
}

static void prepend_index(struct writer *writer, uint64_t index)
{
    prepend(writer, "]", 1);
    prepend_number(writer, index);
    prepend(writer, "[", 1);
}

static void prepend_own_name(struct writer *writer, const struct site *site)
{
    const struct graph *graph = site->frame->unit->graph;
    if (site->task < graph->names.count && graph->names.items[site->task]) {
        const char *name = graph_text(graph, graph->names.items[site->task]);
        prepend(writer, name, strlen(name));
    } else {
        prepend_number(writer, site->frame->parent ? site->task : site->frame->top + site->task);
        prepend(writer, "#", 1);
    }
}

/* In a worker process, paths begin with the one that the daemon gave. */
static void prepend_name(struct writer *writer, const struct site *site)
{
    const char *given = site->frame->parent ? NULL : site->frame->run->path;
    if (site->activity && site->activity->sweep)
        prepend_index(writer, site->activity->instance);
    if (!given || site->frame->run->path_is_prefix)
        prepend_own_name(writer, site);
    if (given)
        prepend(writer, given, strlen(given));
}

static void prepend_abridgement(struct writer *writer, const struct frame *frame)
{
    uint64_t key = atomic_load_explicit(&frame->scope_key, memory_order_relaxed);
    prepend(writer, "/", 1);
    for (size_t i = 0; i < 2 * sizeof key; i++, key >>= 4)
        prepend(writer, &"0123456789abcdef"[key & 0xf], 1);
    prepend(writer, "-", 1);
    prepend_number(writer, frame->depth);
    prepend(writer, "~", 1);
}

/* Stops once the path is longer than `most`. */
static void write_path(struct writer *writer, struct site site, size_t most)
{
    prepend_name(writer, &site);
    while (site.frame->parent && writer->length <= most) {
        const struct frame *frame = site.frame;
        if (frame->abridged) {
            prepend_abridgement(writer, frame);
            frame = frame->outer;
        }
        prepend(writer, "/", 1);
        if (frame->passes)
            prepend_index(writer, frame->pass);
        site = (struct site){frame->parent, frame->task, frame->activity};
        prepend_name(writer, &site);
    }
}

void site_append_path(const struct site *site, struct buffer *out)
{
    struct writer measure = {0};
    write_path(&measure, *site, SIZE_MAX);
    struct writer writer = {buffer_reserve(out, measure.length), measure.length, 0};
    if (!writer.begin)
        return;
    write_path(&writer, *site, SIZE_MAX);
    buffer_commit(out, writer.length);
}

void site_short_path(const struct site *site, char *path, size_t size)
{
    struct writer writer = {path, size - 1, 0};
    write_path(&writer, *site, size - 1);
    path[size - 1] = '\0';
    size_t start = writer.room;
    if (writer.length >= size && size > 4) {
        /* The dots end where a character begins. */
        while ((path[start + 3] & 0xc0) == 0x80)
            start++;
        memset(path + start, '.', 3);
    }
    memmove(path, path + start, size - start);
}

void frame_name_task(const struct kernel_call *call, char *name, size_t size)
{
    const struct site site = {unconst(call->frame), call->base.task, unconst(call->activity)};
    site_short_path(&site, name, size);
}
