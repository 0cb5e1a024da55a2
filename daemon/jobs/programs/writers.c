#include "jobs/programs/writers.h"

#include "base/mem.h"
#include "graph/builder.h"
#include "graph/files.h"

/* Paths are spelt and edges made on the loop. */
#define STEP_LIMIT 1000000

struct linking {
    struct file_writers *writers;
    const struct parts *parts;
    const struct graph *added;
    uint32_t first;   /* of the part whose writers are being noted */
    uint32_t steps;   /* taken for this addition */
    struct map edges; /* by the reader, and the writer's number in the low half */
};

void file_writers_fini(struct file_writers *writers)
{
    map_fini(&writers->last);
    vec_fini(&writers->all);
}

static bool step(void *data, uint32_t task, struct span path)
{
    (void)task;
    (void)path;
    return ++((struct linking *)data)->steps <= STEP_LIMIT;
}

static bool note_writer(void *data, uint32_t task, struct span path)
{
    const struct linking *linking = data;
    struct file_writers *writers = linking->writers;
    const uint32_t top = linking->first + task;
    struct map_entry *entry = mem_must(map_insert(&writers->last, path.data, path.size));
    if (!entry->number || writers->all.items[entry->number - 1].top != top) {
        mem_check(vec_push(&writers->all, (struct file_writer){top, (uint32_t)entry->number}));
        entry->number = writers->all.count;
    }
    return true;
}

static bool note_reader(void *data, uint32_t task, struct span path)
{
    struct linking *linking = data;
    const struct file_writers *writers = linking->writers;
    const struct map_entry *entry = map_find(&writers->last, path.data, path.size);
    for (uint64_t at = entry ? entry->number : 0; at; at = writers->all.items[at - 1].next) {
        const uint64_t edge = (uint64_t)task << 32 | writers->all.items[at - 1].top;
        if (!step(linking, task, path))
            return false;
        ((struct map_entry *)mem_must(map_insert(&linking->edges, MAP_ID(edge))))->number = edge;
    }
    return true;
}

/* Counts before it visits, so that a refusal leaves nothing half done. */
static bool visit(struct linking *linking, const struct graph *graph, enum graph_key key,
                  const char *directory, file_visitor *visitor, struct error *error)
{
    if (files_visit(graph, key, directory, step, linking) &&
        (!visitor || files_visit(graph, key, directory, visitor, linking)))
        return true;
    if (linking->steps <= STEP_LIMIT)
        return error_no_memory(error);
    return error_set(error, ERROR_LIMIT,
                     "reads: matching an addition's files with the job's is limited to %d paths",
                     STEP_LIMIT);
}

static bool add_edges(const struct linking *linking, struct program *linked, struct error *error)
{
    struct graph *graph = linked->graphs.items[0];
    struct arena names = {0};
    map_each (&linking->edges, edge) {
        const char *name = parts_name(linking->parts, (uint32_t)edge->number, &names);
        uint32_t writer = graph_find(linking->added, name);
        if (writer == GRAPH_NONE)
            writer = graph_earlier_task(graph, name);
        /* Anything else of that name is refused, or hides the task. */
        else if (ref_tag(writer) != REF_TASK ||
                 graph_task_kind(linking->added, writer) != TASK_EARLIER)
            continue;
        graph_add_after(graph, (uint32_t)(edge->number >> 32), &writer, 1);
    }
    arena_fini(&names);
    return program_seal(linked, error);
}

static bool reads_files(const struct graph *graph)
{
    vec_each (&graph->attributes, row)
        if (row->key == KEY_READS)
            return true;
    return false;
}

bool file_writers_link(struct file_writers *writers, const struct parts *parts,
                       const char *directory, const struct program *added, struct program *linked,
                       struct error *error)
{
    struct linking linking = {.writers = writers, .parts = parts, .added = program_graph(added, 0)};
    if (!reads_files(linking.added))
        return true;
    for (; writers->parts < parts->list.count; writers->parts++) {
        const struct job_part *part = &parts->list.items[writers->parts];
        linking.first = part->first;
        if (!visit(&linking, part_graph(part), KEY_WRITES, directory, note_writer, error))
            return false;
    }
    bool done = writers->all.count == 0 ||
                visit(&linking, linking.added, KEY_READS, directory, note_reader, error);
    /* Sealing spells all the files of the addition again. */
    vec_each (&added->graphs, graph)
        done = done && (linking.edges.count == 0 ||
                        (visit(&linking, *graph, KEY_READS, directory, NULL, error) &&
                         visit(&linking, *graph, KEY_WRITES, directory, NULL, error)));
    if (done && linking.edges.count)
        done = program_copy(linked, added, error) && add_edges(&linking, linked, error);
    if (!done)
        program_fini(linked);
    map_fini(&linking.edges);
    return done;
}
