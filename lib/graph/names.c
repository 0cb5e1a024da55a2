/* The namespace that a graph's tasks and parameters share: an open-addressed hash table, which
 * costs about ten bytes a name because the names stay in the graph's texts.
 *
 * A slot's low bits, those that `name_capacity - 1` masks, hold twice the index of a task, or of a
 * parameter plus one. The bits above hold part of the name's hash, so that a probe seldom has to
 * compare texts. A free slot is GRAPH_NONE. */
#include "graph/internal.h"

#include <stdio.h>

static const char *name_of(const struct graph *graph, uint32_t ref)
{
    return graph_text(graph, ref_tag(ref) == REF_PARAM ? graph->params.items[ref_index(ref)].name
                                                       : graph->names.items[ref]);
}

static uint32_t ref_in_slot(const struct graph *graph, uint32_t slot)
{
    const uint32_t entry = slot & (uint32_t)(graph->name_capacity - 1);
    return ref_make(entry & 1 ? REF_PARAM : REF_TASK, entry >> 1);
}

/* The table's address is the seed, so that a submitter cannot choose names that collide. */
static uint64_t hash_name(const struct graph *graph, const char *name)
{
    return hash_bytes(name, strlen(name), (uintptr_t)graph->name_slots);
}

/* A slot's high bits. The top one stays clear, so that no slot in use equals GRAPH_NONE. */
static uint32_t hash_bits(const struct graph *graph, uint64_t hash)
{
    return (uint32_t)(hash >> 33) & ~(uint32_t)(graph->name_capacity - 1);
}

/* The name's slot, or the free one where it would go. */
static inline uint32_t *probe(const struct graph *graph, const char *name, uint64_t hash)
{
    const uint32_t mask = (uint32_t)(graph->name_capacity - 1);
    for (uint64_t at = hash;; at++) {
        uint32_t *slot = &graph->name_slots[at & mask];
        if (*slot == GRAPH_NONE || ((*slot & ~mask) == hash_bits(graph, hash) &&
                                    strcmp(name_of(graph, ref_in_slot(graph, *slot)), name) == 0))
            return slot;
    }
}

static inline uint32_t insert_hashed(struct graph *graph, uint32_t ref, uint64_t hash)
{
    uint32_t *slot = probe(graph, name_of(graph, ref), hash);
    if (*slot != GRAPH_NONE)
        return ref_in_slot(graph, *slot);
    *slot = hash_bits(graph, hash) | ref_index(ref) << 1 | (ref_tag(ref) == REF_PARAM);
    graph->name_count++;
    return ref;
}

static uint32_t insert(struct graph *graph, uint32_t ref)
{
    return insert_hashed(graph, ref, hash_name(graph, name_of(graph, ref)));
}

static bool grow(struct graph *graph, size_t needed)
{
    const struct graph old = {.name_slots = graph->name_slots,
                              .name_capacity = graph->name_capacity};
    size_t capacity = 16;
    while (capacity < needed)
        capacity *= 2;
    uint32_t *slots = capacity <= 1U << 31 ? malloc(capacity * sizeof *slots) : NULL;
    if (!slots)
        return false;
    graph->name_slots = memset(slots, 0xff, capacity * sizeof *slots);
    graph->name_capacity = capacity;
    graph->name_count = 0;
    for (size_t i = 0; i < old.name_capacity; i++)
        if (old.name_slots[i] != GRAPH_NONE)
            insert(graph, ref_in_slot(&old, old.name_slots[i]));
    free(old.name_slots);
    return true;
}

/* This keeps the table at most half full, and every index within a slot's low bits. */
static inline bool make_room(struct graph *graph)
{
    const size_t needed = 2 * (graph->names.count + graph->params.count);
    return likely(needed <= graph->name_capacity) || grow(graph, needed);
}

uint32_t names_enter(struct graph *graph, uint32_t ref)
{
    return make_room(graph) ? insert(graph, ref) : GRAPH_NONE;
}

/* Names are hashed a batch ahead of their insertion, so that their slots' cache misses overlap. */
bool names_enter_tasks(struct graph *graph, uint32_t first, uint32_t *repeated)
{
    enum {
        BATCH = 32
    };
    *repeated = GRAPH_NONE;
    if (!make_room(graph))
        return false;
    const uint32_t *names = graph->names.items;
    for (; first < graph->names.count; first += BATCH) {
        const uint32_t end = MIN(first + BATCH, (uint32_t)graph->names.count);
        uint64_t hashes[BATCH];
        for (uint32_t task = first; task < end; task++) {
            hashes[task - first] = hash_name(graph, graph_text(graph, names[task]));
            __builtin_prefetch(
                &graph->name_slots[hashes[task - first] & (graph->name_capacity - 1)]);
        }
        for (uint32_t task = first; task < end; task++)
            if (names[task] && insert_hashed(graph, task, hashes[task - first]) != task)
                *repeated = MIN(*repeated, task);
    }
    return true;
}

static void catch_up(struct graph *graph)
{
    uint32_t repeated = GRAPH_NONE; /* validation will refuse it */
    graph->index_is_behind = false;
    if (!names_enter_tasks(graph, graph->first_unindexed, &repeated))
        graph_fail_for_memory(graph);
}

void names_forget(struct graph *graph)
{
    free(graph->name_slots);
    graph->name_slots = NULL;
    graph->name_capacity = 0;
    graph->name_count = 0;
    graph->index_is_behind = false;
}

/* Whether the name is what nearly all are: printable ASCII, with none of : / [ and ]. */
static bool is_plain(const char *name)
{
    static const bool allowed[256] = {[' ' ... '.'] = true,
                                      ['0' ... '9'] = true,
                                      [';' ... 'Z'] = true,
                                      ['\\'] = true,
                                      ['^' ... '~'] = true};
    size_t length = 0;
    while (length < GRAPH_MAX_NAME && allowed[(unsigned char)name[length]])
        length++;
    return length > 0 && name[length] == 0;
}

bool names_check(const char *name, struct error *error)
{
    if (is_plain(name))
        return true;
    const size_t length = strnlen(name, GRAPH_MAX_NAME + 1);
    if (length == 0)
        return error_set(error, ERROR_INVALID, "a name is empty");
    if (length > GRAPH_MAX_NAME)
        return error_set(error, ERROR_LIMIT, "a name is longer than the limit of %d bytes",
                         GRAPH_MAX_NAME);
    if (text_is_printable(name, length) && !strpbrk(name, ":/[]"))
        return true;
    struct buffer shown = {0};
    text_escape(&shown, name, length);
    error_format(error, ERROR_INVALID,
                 "\"%s\" can't be a name: a name is printable text without : / [ or ]",
                 buffer_text(&shown));
    buffer_fini(&shown);
    return false;
}

uint32_t graph_find(const struct graph *graph, const char *name)
{
    /* Only a graph that is being built can be behind, and that belongs to one thread. */
    if (graph->index_is_behind)
        catch_up(unconst(graph));
    const uint32_t slot =
        graph->name_count ? *probe(graph, name, hash_name(graph, name)) : GRAPH_NONE;
    return slot == GRAPH_NONE ? GRAPH_NONE : ref_in_slot(graph, slot);
}

static bool has_name(const struct graph *graph, uint32_t task)
{
    return task < graph->names.count && graph->names.items[task];
}

const char *graph_task_name(const struct graph *graph, uint32_t task, struct short_text *spare)
{
    if (has_name(graph, task))
        return name_of(graph, task);
    if (task < graph_task_count(graph) && graph_task_kind(graph, task) == TASK_EARLIER)
        return graph_text(graph, graph_task_op(graph, task).argument);
    (void)snprintf(spare->text, sizeof spare->text, "#%u", task);
    return spare->text;
}

uint32_t graph_find_task(const struct graph *graph, const char *name)
{
    int64_t index = 0;
    struct short_text spare;
    if (name[0] == '#' && text_to_integer(span_of(name + 1), &index) && index >= 0 &&
        index < graph_task_count(graph) &&
        strcmp(graph_task_name(graph, (uint32_t)index, &spare), name) == 0)
        return (uint32_t)index;
    const uint32_t ref = graph_find(graph, name);
    return ref_tag(ref) == REF_TASK ? ref : GRAPH_NONE;
}

void graph_offer_names(const struct graph *graph, struct nearest *nearest)
{
    vec_each (&graph->params, param)
        nearest_offer(nearest, graph_text(graph, param->name));
    vec_each (&graph->names, name)
        if (*name)
            nearest_offer(nearest, graph_text(graph, *name));
}
