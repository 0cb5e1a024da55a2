/* A task that reads a file waits for the tasks that write it.
 *
 * Paths are compared as text, once they are absolute and free of "." and "..". The variables of
 * lists and ranges are filled in for every instance. Parameters are compared twice: as their
 * defaults, and as the bare "{name}", which matches whatever value a run gives them.
 */
#include "graph/files.h"

#include "graph/internal.h"
#include "graph/template.h"

#include <limits.h>
#include <unistd.h>

struct path_writer {
    uint32_t task;
    uint32_t next; /* the path's previous writer, from 1 */
};

struct linker {
    struct graph *graph;
    struct map last_writers; /* by path: a position in `writers`, from 1 */
    VEC(struct path_writer) writers;
    uint32_t *waited_for_by; /* per task: the reader that last gained an edge to it, from 1 */
    uint32_t reader;         /* whose edges `waited_for_by` has, from 1 */
};

struct matcher {
    const struct graph *graph;
    const char *directory;
    file_visitor *visit;
    void *data;
    struct buffer name, joined, path;
    /* The path being spelt. */
    struct attributes rows;
    uint64_t instance;
    bool with_defaults;
    bool varies;
    bool met_default;
};

static bool look_up(void *context, struct span name, struct buffer *out)
{
    struct matcher *matcher = context;
    const struct graph *graph = matcher->graph;
    uint64_t rest = matcher->instance;
    for (uint32_t i = matcher->rows.count; i-- > 0;) {
        const struct graph_attribute *row = &matcher->rows.items[i];
        if (row->key != KEY_EACH_LIST && row->key != KEY_EACH_RANGE)
            continue;
        if (span_equal(name, span_of(graph_text(graph, row->text)))) {
            int64_t spare = 0;
            const struct value_view item = graph_each_item(graph, row, rest % row->number, &spare);
            matcher->varies = true;
            return view_append_text(out, &item);
        }
        rest /= row->number;
    }
    buffer_clear(&matcher->name);
    buffer_append(&matcher->name, name.data, name.size);
    const uint32_t ref = graph_find(graph, buffer_text(&matcher->name));
    if (ref_tag(ref) != REF_PARAM || graph->params.items[ref_index(ref)].ref == GRAPH_NONE)
        return false;
    matcher->met_default = true;
    const struct value_view fallback =
        graph_constant(graph, graph->params.items[ref_index(ref)].ref);
    return matcher->with_defaults && view_append_text(out, &fallback);
}

/* Goes from the path so far along a template. */
static void follow(struct matcher *matcher, const char *template)
{
    struct buffer *path = &matcher->path;
    buffer_truncate(&matcher->joined, 0);
    if (!template_expand(&matcher->joined, template, look_up, matcher))
        return;
    const char *rest = matcher->joined.data;
    if (rest[0] == '/')
        buffer_truncate(path, 0);
    for (size_t length; *(rest += strspn(rest, "/")); rest += length) {
        length = strcspn(rest, "/");
        if (length == 2 && text_starts_with(rest, "..")) {
            const char *slash = strrchr(buffer_text(path), '/');
            buffer_truncate(path, slash ? (size_t)(slash - path->data) : 0);
        } else if (length != 1 || rest[0] != '.') {
            buffer_append(path, "/", 1);
            buffer_append(path, rest, length);
        }
    }
}

static bool match_instance(struct matcher *matcher, const struct graph_attribute *row,
                           const char *cwd)
{
    const char *directory = matcher->directory;
    buffer_truncate(&matcher->path, 0);
    buffer_append_text(&matcher->path, directory[1] ? directory : "");
    if (cwd)
        follow(matcher, cwd);
    follow(matcher, graph_text(matcher->graph, row->text));
    if (matcher->path.failed || matcher->joined.failed)
        return false;
    return matcher->visit(matcher->data, row->task,
                          (struct span){buffer_text(&matcher->path), matcher->path.size});
}

static bool match_task(struct matcher *matcher, enum graph_key key)
{
    const uint64_t instances = attributes_instances(matcher->rows);
    const char *cwd = attributes_text(matcher->graph, matcher->rows, KEY_CWD);
    for (uint32_t i = 0; i < matcher->rows.count; i++) {
        const struct graph_attribute *row = &matcher->rows.items[i];
        matcher->varies = matcher->met_default = false;
        for (uint64_t instance = 0; row->key == key && instance < instances; instance++) {
            matcher->instance = instance;
            matcher->with_defaults = false;
            if (!match_instance(matcher, row, cwd))
                return false;
            matcher->with_defaults = true;
            if (matcher->met_default && !match_instance(matcher, row, cwd))
                return false;
            if (!matcher->varies)
                break;
        }
    }
    return true;
}

bool files_visit(const struct graph *graph, enum graph_key key, const char *directory,
                 file_visitor *visit, void *data)
{
    struct matcher matcher = {.graph = graph, .directory = directory, .visit = visit, .data = data};
    bool whole = true;
    for (size_t first = 0; whole && first < graph->attributes.count; first += matcher.rows.count) {
        matcher.rows = attributes_from(graph, first);
        whole = matcher.rows.items[0].task == GRAPH_WHOLE || match_task(&matcher, key);
    }
    buffer_fini(&matcher.name);
    buffer_fini(&matcher.joined);
    buffer_fini(&matcher.path);
    return whole;
}

static bool note_writer(void *data, uint32_t task, struct span path)
{
    struct linker *linker = data;
    struct map_entry *entry = map_insert(&linker->last_writers, path.data, path.size);
    if (!entry)
        return false;
    if (entry->number && linker->writers.items[entry->number - 1].task == task)
        return true;
    if (!vec_push(&linker->writers, (struct path_writer){task, (uint32_t)entry->number}))
        return false;
    entry->number = linker->writers.count;
    return true;
}

/* Edges that are there already, as from an earlier seal, are not added again. */
static void begin_reader(struct linker *linker, uint32_t reader)
{
    const struct words after = graph_after(linker->graph, reader);
    linker->reader = reader + 1;
    for (uint32_t i = 0; i < after.count; i++)
        if (after.items[i] < graph_task_count(linker->graph))
            linker->waited_for_by[after.items[i]] = reader + 1;
}

static bool wait_for_writers(void *data, uint32_t reader, struct span path)
{
    struct linker *linker = data;
    if (linker->reader != reader + 1)
        begin_reader(linker, reader);
    const struct map_entry *entry = map_find(&linker->last_writers, path.data, path.size);
    for (uint64_t at = entry ? entry->number : 0; at; at = linker->writers.items[at - 1].next) {
        const uint32_t writer = linker->writers.items[at - 1].task;
        if (writer != reader && linker->waited_for_by[writer] != reader + 1) {
            linker->waited_for_by[writer] = reader + 1;
            graph_add_after(linker->graph, reader, &writer, 1);
        }
    }
    return true;
}

/* Whether one task reads and another writes. A graph whose layout is invalid is left for validation
 * to refuse, as its paths can't be read safely. */
static bool worth_matching(struct graph *graph)
{
    size_t readers = 0;
    size_t writers = 0;
    size_t either = 0;
    struct attributes rows = {0};
    for (size_t first = 0; first < graph->attributes.count; first += rows.count) {
        rows = attributes_from(graph, first);
        const bool reads = attributes_find(rows, KEY_READS);
        const bool writes = attributes_find(rows, KEY_WRITES);
        if ((reads || writes) && attributes_instances(rows) > PROGRAM_DEFAULT_LIMITS.tasks) {
            graph_fail(graph, "a sweep with reads or writes is past the limit of 20000000 tasks");
            return false;
        }
        readers += reads;
        writers += writes;
        either += reads || writes;
    }
    return readers && writers && either > 1 && validate_layout(graph, UINT64_MAX, NULL);
}

bool files_add_edges(struct graph *graph)
{
    if (!worth_matching(graph))
        return true;
    struct linker linker = {.graph = graph};
    char directory[PATH_MAX];
    /* Without a directory, relative paths still match each other. */
    if (!getcwd(directory, sizeof directory))
        text_copy(directory, sizeof directory, "/");
    linker.waited_for_by = calloc(graph_task_count(graph), sizeof *linker.waited_for_by);
    const bool matched = linker.waited_for_by &&
                         files_visit(graph, KEY_WRITES, directory, note_writer, &linker) &&
                         files_visit(graph, KEY_READS, directory, wait_for_writers, &linker);
    free(linker.waited_for_by);
    map_fini(&linker.last_writers);
    vec_fini(&linker.writers);
    return matched;
}
