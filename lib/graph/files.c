/* An order's life, the passes that add a part to it, and the names of its nodes. */
#include "graph/files_internal.h"

#include "base/path.h"

struct file_order *file_order_create(const char *directory)
{
    struct file_order *order = calloc(1, sizeof *order);
    struct buffer normal = {0};
    if (order && path_follow(&normal, directory))
        order->directory = arena_text(&order->arena, normal.data);
    buffer_fini(&normal);
    if (order && order->directory)
        return order;
    file_order_destroy(order);
    return NULL;
}

void file_order_destroy(struct file_order *order)
{
    if (!order)
        return;
    value_release_all(order->params, order->param_count);
    vec_fini(&order->nodes);
    vec_fini(&order->waits);
    vec_fini(&order->parts);
    vec_fini(&order->accesses);
    vec_fini(&order->search.marks);
    vec_fini(&order->search.queue);
    path_index_fini(&order->paths);
    map_fini(&order->joins);
    map_fini(&order->added_names);
    arena_fini(&order->arena);
    free(order);
}

/* ---- Growing ---- */

bool ordering_spend(struct ordering *ordering, uint64_t steps)
{
    ordering->order->steps += MIN(steps, (uint64_t)FILE_ORDER_LIMIT + 1);
    return ordering->order->steps <= FILE_ORDER_LIMIT || ordering->part->unordered ||
           error_set(ordering->error, ERROR_LIMIT,
                     "ordering the commands by their reads and writes is past the limit of %d "
                     "instances, paths and waits",
                     FILE_ORDER_LIMIT);
}

uint32_t ordering_add_nodes(struct ordering *ordering, uint32_t parent, enum file_node_kind kind,
                            const struct graph *graph, uint64_t count)
{
    struct file_order *order = ordering->order;
    const uint32_t first = (uint32_t)order->nodes.count;
    if (!ordering_spend(ordering, count))
        return GRAPH_NONE;
    if (first + count > REF_INDEX_MAX || !vec_reserve(&order->nodes, count)) {
        (void)error_no_memory(ordering->error);
        return GRAPH_NONE;
    }
    for (uint32_t i = 0; i < count; i++)
        order->nodes.items[order->nodes.count++] =
            (struct file_node){.graph = graph,
                               .index = i,
                               .parent = parent,
                               .waits = GRAPH_NONE,
                               .waiters = GRAPH_NONE,
                               .kind = (uint8_t)kind,
                               .dead = parent != GRAPH_NONE && order_node(order, parent)->dead};
    if (parent != GRAPH_NONE) {
        order_node(order, parent)->first_child = first;
        order_node(order, parent)->child_count = (uint32_t)count;
    }
    return first;
}

bool ordering_add_wait(struct ordering *ordering, uint32_t from, uint32_t to,
                       enum file_wait_kind kind, uint32_t path)
{
    struct file_order *order = ordering->order;
    struct file_node *writer = order_node(order, from), *reader = order_node(order, to);
    if (!ordering_spend(ordering, 1))
        return false;
    if (!vec_push(&order->waits, (struct file_wait){from, to, reader->waits, writer->waiters, path,
                                                    (uint8_t)kind}))
        return error_no_memory(ordering->error);
    reader->waits = writer->waiters = (uint32_t)order->waits.count - 1;
    return true;
}

static struct order_size measure(const struct file_order *order)
{
    return (struct order_size){(uint32_t)order->nodes.count, (uint32_t)order->waits.count,
                               (uint32_t)order->accesses.count,
                               (uint32_t)order->paths.entries.count};
}

static void shrink(struct file_order *order, struct order_size size)
{
    while (order->waits.count > size.waits) {
        const struct file_wait wait = vec_pop(&order->waits);
        order_node(order, wait.to)->waits = wait.next_wait;
        order_node(order, wait.from)->waiters = wait.next_waiter;
    }
    order->nodes.count = size.nodes;
    order->accesses.count = size.accesses;
    path_index_truncate(&order->paths, size.entries);
    map_fini(&order->joins);
    order->joins = (struct map){0};
    order_forget_search(order);
}

/* ---- Adding a part ---- */

static bool index_accesses(struct ordering *ordering)
{
    struct file_order *order = ordering->order;
    for (uint32_t i = ordering->before.accesses; i < order->accesses.count; i++) {
        const struct file_access *access = &order->accesses.items[i];
        if (!path_index_add(&order->paths, access->path, access->writes ? PATH_WRITTEN : PATH_READ,
                            i))
            return error_no_memory(ordering->error);
    }
    return true;
}

/* Sets *ranks, which the caller frees. */
static bool link_readers(struct ordering *ordering, bool reuse, uint32_t **ranks)
{
    if (!ordering_link_readers(ordering, reuse))
        return false;
    free(*ranks);
    *ranks = calloc(ordering->order->nodes.count - ordering->before.nodes, 2 * sizeof **ranks);
    return *ranks ? ordering_rank(ordering, *ranks) : error_no_memory(ordering->error);
}

static bool link_and_check(struct ordering *ordering)
{
    struct file_order *order = ordering->order;
    if (!ordering_link_writers(ordering) || !index_accesses(ordering))
        return false;
    const struct order_size unlinked = measure(order);
    const uint64_t steps = order->steps;
    uint32_t *ranks = NULL;
    bool linked = link_readers(ordering, false, &ranks);
    if (!linked && ordering->error->code == ERROR_INVALID) {
        const struct error cycle = *ordering->error;
        shrink(order, unlinked);
        order->steps = steps;
        linked = link_readers(ordering, true, &ranks);
        if (!linked && ordering->error->code == ERROR_LIMIT)
            *ordering->error = cycle;
    }
    linked = linked && ordering_check_writers(ordering, ranks);
    free(ranks);
    return linked && ordering_link_earlier_readers(ordering);
}

/* The first part's parameters and the others' names are what later parts can refer to. */
static bool keep_names(struct ordering *ordering)
{
    struct file_order *order = ordering->order;
    const struct file_node *body = order_node(order, ordering->before.nodes);
    const struct graph *graph = body->graph;
    if (order->parts.count == 0 && ordering->part->params) {
        order->params = arena_array(&order->arena, struct value, graph->params.count + 1);
        if (!order->params)
            return false;
        for (; order->param_count < graph->params.count; order->param_count++)
            order->params[order->param_count] =
                value_retain(ordering->part->params[order->param_count]);
    }
    for (uint32_t task = 0; order->parts.count && task < graph->names.count; task++) {
        const char *name = graph_text(graph, graph->names.items[task]);
        if (!name[0] || graph_task_kind(graph, task) == TASK_EARLIER)
            continue;
        struct map_entry *entry = map_insert(&order->added_names, MAP_TEXT(name));
        if (!entry)
            return false;
        entry->number = body->first_child + task;
    }
    return true;
}

bool file_order_add(struct file_order *order, const struct file_part *part, struct error *error)
{
    struct error cause;
    struct ordering ordering = {order, part, measure(order), &cause, {0}};
    const struct attributes keys =
        graph_attributes(program_graph(part->program, part->graph), GRAPH_WHOLE);
    if (part->graph == 0 && attributes_find(keys, KEY_TARGET))
        ordering.keys = keys;
    if (ordering.keys.count && order->parts.count)
        return error_set(error, ERROR_INVALID, "targets: added tasks can have none");
    const struct file_node *last =
        order->parts.count ? order_node(order, vec_last(&order->parts)) : NULL;
    order->steps = 0;
    order_forget_search(order);
    bool added = ordering_unfold(&ordering, last ? last->index + last->child_count : 0) &&
                 (part->unordered ? index_accesses(&ordering) : link_and_check(&ordering));
    added = added && ((keep_names(&ordering) && vec_push(&order->parts, ordering.before.nodes)) ||
                      error_no_memory(&cause));
    if (added && ordering.keys.count && !ordering_choose_targets(&ordering)) {
        order->parts.count--;
        added = false;
    }
    order_forget_search(order);
    if (added)
        return true;
    shrink(order, ordering.before);
    return error_set(error, cause.code, "%s", cause.message);
}

struct file_order *file_order_of(const struct program *program, const char *directory,
                                 struct error *error)
{
    struct file_order *order = file_order_create(directory ? directory : UNKNOWN_DIRECTORY);
    if (order ? file_order_add(order, &(struct file_part){.program = program}, error)
              : error_no_memory(error))
        return order;
    file_order_destroy(order);
    return NULL;
}

bool program_check_files(const struct program *program, const char *directory, struct error *error)
{
    if (!program_graph(program, 0)->has_files)
        return true;
    struct file_order *order = file_order_of(program, directory, error);
    const bool valid = order != NULL;
    file_order_destroy(order);
    return valid;
}

/* ---- Names ---- */

bool order_contains(const struct file_order *order, uint32_t outer, uint32_t node)
{
    while (node != GRAPH_NONE && node > outer)
        node = order_node(order, node)->parent;
    return node == outer;
}

struct attributes order_rows(const struct file_order *order, uint32_t node)
{
    const struct file_node *task = order_node(order, node);
    if (task->kind == FILE_INSTANCE)
        task = order_node(order, task->parent);
    return graph_attributes(task->graph, task->index);
}

struct words order_needed_parents(const struct file_order *order, uint32_t node)
{
    const struct file_node *task = order_node(order, node);
    if (task->kind != FILE_TASK)
        return (struct words){0};
    const struct graph_op op = graph_task_op(task->graph, task->index);
    if ((op.kind == TASK_KERNEL && strcmp(graph_text(task->graph, op.argument), "first") == 0) ||
        attributes_number(order_rows(order, node), KEY_ON, ON_SUCCESS) != ON_SUCCESS)
        return (struct words){0};
    return graph_parents(task->graph, task->index);
}

void order_spell(const struct file_order *order, uint32_t path, struct buffer *out)
{
    struct buffer marked = {0};
    path_index_spell(&order->paths, path, order->directory, &marked);
    for (const char *rest = buffer_text(&marked); *rest;) {
        const size_t length = strcspn(rest, UNKNOWN_MARK);
        text_escape(out, rest, length);
        rest += length;
        rest += strspn(rest, UNKNOWN_MARK "0123456789");
    }
    buffer_fini(&marked);
}

void file_order_name(const struct file_order *order, uint32_t node, struct buffer *out)
{
    const struct file_node *self = order_node(order, node);
    if (self->parent == GRAPH_NONE)
        return;
    file_order_name(order, self->parent, out);
    const struct file_node *parent = order_node(order, self->parent);
    struct short_text spare;
    if (self->kind == FILE_BODY)
        buffer_append_text(out, "/");
    else if (self->kind == FILE_INSTANCE)
        buffer_printf(out, "[%u]", self->index);
    else if (graph_task_name(self->graph, self->index, &spare) == spare.text)
        buffer_printf(out, "#%u", self->index + (parent->parent == GRAPH_NONE ? parent->index : 0));
    else
        buffer_append_text(out, graph_task_name(self->graph, self->index, &spare));
}

static uint32_t find_in_body(const struct file_order *order, uint32_t body, const char *name)
{
    const uint32_t task = graph_find_task(order_node(order, body)->graph, name);
    return task == GRAPH_NONE ? GRAPH_NONE : order_node(order, body)->first_child + task;
}

uint32_t order_find_top(const struct file_order *order, const char *name)
{
    int64_t top = 0;
    const struct map_entry *added = map_find(&order->added_names, MAP_TEXT(name));
    if (added || order->parts.count == 0)
        return added ? (uint32_t)added->number : GRAPH_NONE;
    if (name[0] != '#' || !text_to_integer(span_of(name + 1), &top))
        return find_in_body(order, order->parts.items[0], name);
    size_t low = 0;
    for (size_t high = order->parts.count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        *(order_node(order, order->parts.items[middle])->index <= top ? &low : &high) = middle;
    }
    const struct file_node *body = order_node(order, order->parts.items[low]);
    return top >= body->index && top - body->index < body->child_count
               ? body->first_child + (uint32_t)(top - body->index)
               : GRAPH_NONE;
}

/* Takes a task's name from the path. */
static bool next_name(const char **path, char name[GRAPH_MAX_NAME + 1])
{
    const size_t length = strcspn(*path, "/[");
    if (length > GRAPH_MAX_NAME)
        return false;
    memcpy(name, *path, length);
    name[length] = '\0';
    *path += length;
    return true;
}

/* The node just below that the path goes on to, which moves past it; or GRAPH_NONE. */
static uint32_t find_child(const struct file_order *order, uint32_t node, const char **path)
{
    const struct file_node *self = order_node(order, node);
    const char *rest = *path;
    char name[GRAPH_MAX_NAME + 1];
    uint32_t child = GRAPH_NONE;
    if (self->child_count && order_node(order, self->first_child)->kind == FILE_INSTANCE) {
        const size_t digits = *rest++ == '[' ? strspn(rest, "0123456789") : 0;
        int64_t index = 0;
        if (digits && rest[digits] == ']' && text_to_integer((struct span){rest, digits}, &index) &&
            index < self->child_count) {
            child = self->first_child + (uint32_t)index;
            rest += digits + 1;
        }
    } else if (*rest++ == '/' && next_name(&rest, name)) {
        /* Of a switch's cases, the first with such a task that may run. */
        for (uint32_t i = self->child_count; i-- > 0;) {
            const uint32_t found = find_in_body(order, self->first_child + i, name);
            if (found != GRAPH_NONE && (child == GRAPH_NONE || !order_node(order, found)->dead))
                child = found;
        }
    }
    if (child != GRAPH_NONE)
        *path = rest;
    return child;
}

uint32_t file_order_find(const struct file_order *order, const char *path, const char **rest)
{
    char name[GRAPH_MAX_NAME + 1];
    uint32_t node = next_name(&path, name) ? order_find_top(order, name) : GRAPH_NONE;
    for (uint32_t child = node; child != GRAPH_NONE; child = find_child(order, node, &path))
        node = child;
    *rest = path;
    return node;
}
