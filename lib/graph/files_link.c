/* Makes the waits. */
#include "graph/files_internal.h"

/* How the readers of a part share the work on one list of writers. */
struct reader_links {
    struct ordering *ordering;
    struct file_order *order;
    /* By a list and a node that reads and also has writers on that list: one more than the node
     * that stands for the other writers, or 0 until that is needed. With GRAPH_NONE for the node,
     * the list has been looked through, and this is one more than the innermost such reader yet. */
    struct map inside_readers;
    graph_words sources; /* what the present reader waits for */
    uint32_t first_wait; /* of those that are made for the readers */
    bool has_cycle;
};

/* The node that ends with the last of `nodes`. */
static uint32_t join(struct ordering *ordering, const graph_words *nodes)
{
    if (nodes->count == 1)
        return nodes->items[0];
    const uint32_t node = ordering_add_nodes(ordering, GRAPH_NONE, FILE_JOIN, NULL, 1);
    for (size_t i = 0; node != GRAPH_NONE && i < nodes->count; i++)
        if (!ordering_add_wait(ordering, nodes->items[i], node, WAIT_FOR_FILE, GRAPH_NONE))
            return GRAPH_NONE;
    return node;
}

/* Accesses of one node lie side by side in a list. */
static bool push_once(struct ordering *ordering, graph_words *nodes, uint32_t node)
{
    return (nodes->count && vec_last(nodes) == node) || vec_push(nodes, node) ||
           error_no_memory(ordering->error);
}

/* The node for all writers on a list that isn't empty. `joins` has the last one that was made for
 * each list, with the list's newest entry at the time, so that a join takes in only what is new. */
static uint32_t join_list(struct ordering *ordering, uint32_t list)
{
    struct file_order *order = ordering->order;
    const uint32_t newest = order->paths.lists.items[list];
    if (order->paths.entries.items[newest].next == GRAPH_NONE)
        return order_access(order, newest)->node;
    struct map_entry *known = map_insert(&order->joins, MAP_ID(list));
    graph_words nodes = {0};
    bool listed = known || error_no_memory(ordering->error);
    path_each_entry (&order->paths, list, entry) {
        const bool is_joined = listed && known->number >> 32 == entry + 1;
        listed = listed &&
                 push_once(ordering, &nodes,
                           is_joined ? (uint32_t)known->number : order_access(order, entry)->node);
        if (is_joined)
            break;
    }
    const uint32_t node = listed ? join(ordering, &nodes) : GRAPH_NONE;
    if (node != GRAPH_NONE)
        known->number = (uint64_t)(newest + 1) << 32 | node;
    vec_fini(&nodes);
    return node;
}

/* `on` judges a sweep as a whole, so one that has it waits as a whole. */
static uint32_t judged_node(const struct file_order *order, uint32_t node)
{
    const struct file_node *self = order_node(order, node);
    return self->kind == FILE_INSTANCE &&
                   attributes_number(order_rows(order, node), KEY_ON, ON_SUCCESS) != ON_SUCCESS
               ? self->parent
               : node;
}

/* The next node outwards that has to wait on behalf of `reader`, or GRAPH_NONE. */
static uint32_t next_waiter(const struct file_order *order, uint32_t reader, uint32_t waiter)
{
    if (waiter == reader && judged_node(order, reader) != reader)
        return judged_node(order, reader);
    do
        waiter = order_node(order, waiter)->parent;
    while (waiter != GRAPH_NONE && order_node(order, waiter)->kind != FILE_INSTANCE);
    return waiter;
}

#define each_waiter(order, reader, waiter) \
    for (uint32_t(waiter) = (reader); (waiter) != GRAPH_NONE; \
         (waiter) = next_waiter(order, reader, waiter))

/* `covered` says that some source writes the path itself or a folder above it. */
static bool wait_for(struct ordering *ordering, const graph_words *sources, bool covered,
                     const struct file_access *access, uint32_t waiter)
{
    if (sources->count == 0)
        return true;
    enum file_wait_kind kind = covered ? WAIT_FOR_FILE : WAIT_FOR_CONTENTS;
    if (access->writes || waiter != judged_node(ordering->order, access->node))
        kind = WAIT_FOR_END;
    const uint32_t source = join(ordering, sources);
    return source != GRAPH_NONE && ordering_add_wait(ordering, source, waiter, kind, access->path);
}

bool ordering_link_writers(struct ordering *ordering)
{
    struct file_order *order = ordering->order;
    graph_words sources = {0};
    bool linked = true;
    for (size_t i = ordering->before.accesses; order->parts.count && i < order->accesses.count;
         i++) {
        const struct file_access *access = &order->accesses.items[i];
        if (!access->writes)
            continue;
        sources.count = 0;
        path_each_list (&order->paths, access->path, PATH_WRITTEN, list) {
            if (!linked || order->paths.lists.items[list] == GRAPH_NONE)
                continue;
            const uint32_t source = join_list(ordering, list);
            linked = source != GRAPH_NONE && push_once(ordering, &sources, source);
        }
        each_waiter (order, access->node, waiter)
            linked = linked && wait_for(ordering, &sources, false, access, waiter);
    }
    vec_fini(&sources);
    return linked;
}

/* ---- A part's own readers ---- */

static struct map_entry *find_inside(struct reader_links *links, uint32_t list, uint32_t node)
{
    return map_find(&links->inside_readers, MAP_ID((uint64_t)list << 32 | node));
}

static bool note_inside_readers(struct reader_links *links, uint32_t list)
{
    const struct file_order *order = links->order;
    if (find_inside(links, list, GRAPH_NONE))
        return true;
    bool noted = map_insert(&links->inside_readers, MAP_ID((uint64_t)list << 32 | GRAPH_NONE));
    path_each_entry (&order->paths, list, entry) {
        if (entry < links->ordering->before.entries)
            break;
        for (uint32_t node = order_access(order, entry)->node; node != GRAPH_NONE;
             node = order_node(order, node)->parent)
            if (order_node(order, node)->reads)
                noted = noted &&
                        map_insert(&links->inside_readers, MAP_ID((uint64_t)list << 32 | node));
    }
    return noted || error_no_memory(links->ordering->error);
}

/* Two nodes that each have a writer and a reader of one list wait for each other. So unless there
 * is a cycle, a list is gone through like this only once for each level of nesting. */
static bool add_other_writers(struct reader_links *links, uint32_t list, uint32_t waiter)
{
    const struct file_order *order = links->order;
    struct map_entry *own = find_inside(links, list, waiter);
    if (own->number == 0) {
        struct map_entry *innermost = find_inside(links, list, GRAPH_NONE);
        const uint32_t other = (uint32_t)innermost->number - 1;
        if (innermost->number == 0 || order_contains(order, other, waiter))
            innermost->number = waiter + 1;
        else if (!order_contains(order, waiter, other))
            links->has_cycle = true;
        graph_words nodes = {0};
        bool listed = true;
        path_each_entry (&order->paths, list, entry)
            if (listed && !order_contains(order, waiter, order_access(order, entry)->node))
                listed = push_once(links->ordering, &nodes, order_access(order, entry)->node);
        /* The waiter itself says that there are no others. */
        const uint32_t node = listed && nodes.count ? join(links->ordering, &nodes) : waiter;
        vec_fini(&nodes);
        if (!listed || node == GRAPH_NONE)
            return false;
        own->number = node + 1;
    }
    return own->number == waiter + 1 ||
           push_once(links->ordering, &links->sources, (uint32_t)own->number - 1);
}

static bool add_writers(struct reader_links *links, uint32_t list, uint32_t waiter)
{
    const struct file_order *order = links->order;
    const uint32_t newest = order->paths.lists.items[list];
    if (order->paths.entries.items[newest].next == GRAPH_NONE) {
        const uint32_t writer = order_access(order, newest)->node;
        return order_contains(order, waiter, writer) ||
               push_once(links->ordering, &links->sources, writer);
    }
    if (!note_inside_readers(links, list))
        return false;
    if (find_inside(links, list, waiter))
        return add_other_writers(links, list, waiter);
    const uint32_t node = join_list(links->ordering, list);
    return node != GRAPH_NONE && push_once(links->ordering, &links->sources, node);
}

/* Whether the graph itself puts a writer after the reader. */
static bool is_later(const struct reader_links *links, uint32_t reader, uint32_t writer)
{
    return moment_follows(links->order, start_of(writer), end_of(reader), links->first_wait);
}

/* Whether something writes the whole of what is read, other than the reader and what is later. */
static bool has_earlier_writer(const struct reader_links *links, const struct file_access *access)
{
    struct file_order *order = links->order;
    path_each_list (&order->paths, access->path, PATH_WRITTEN, list)
        path_each_entry (&order->paths, list, entry) {
            const uint32_t writer = order_access(order, entry)->node;
            order->steps++;
            if (path_list_is_inside(list))
                break;
            if (writer != access->node && !is_later(links, access->node, writer))
                return true;
        }
    return false;
}

static bool add_earlier_writers(struct reader_links *links, uint32_t list, uint32_t reader,
                                uint32_t waiter)
{
    const struct file_order *order = links->order;
    path_each_entry (&order->paths, list, entry) {
        const uint32_t writer = order_access(order, entry)->node;
        if (!ordering_spend(links->ordering, 1) ||
            (!order_contains(order, waiter, writer) && !is_later(links, reader, writer) &&
             !push_once(links->ordering, &links->sources, writer)))
            return false;
    }
    return true;
}

static bool link_reader(struct reader_links *links, const struct file_access *access, bool reuse)
{
    const struct file_order *order = links->order;
    reuse = reuse && has_earlier_writer(links, access);
    each_waiter (order, access->node, waiter) {
        bool covered = false;
        links->sources.count = 0;
        path_each_list (&order->paths, access->path, PATH_WRITTEN, list) {
            const size_t count = links->sources.count;
            if (order->paths.lists.items[list] != GRAPH_NONE &&
                !(reuse ? add_earlier_writers(links, list, access->node, waiter)
                        : add_writers(links, list, waiter)))
                return false;
            covered |= links->sources.count > count && !path_list_is_inside(list);
        }
        if (!wait_for(links->ordering, &links->sources, covered, access, waiter))
            return false;
    }
    return ordering_spend(links->ordering, 0);
}

bool ordering_link_readers(struct ordering *ordering, bool reuse)
{
    struct file_order *order = ordering->order;
    struct reader_links links = {
        .ordering = ordering, .order = order, .first_wait = (uint32_t)order->waits.count};
    bool linked = true;
    for (size_t i = ordering->before.accesses;
         linked && !links.has_cycle && i < order->accesses.count; i++)
        linked = order->accesses.items[i].writes ||
                 link_reader(&links, &order->accesses.items[i], reuse);
    map_fini(&links.inside_readers);
    vec_fini(&links.sources);
    order_forget_search(order);
    return linked;
}

/* ---- Earlier parts' readers ---- */

/* A reader that has yet to start waits for the added writers too, but for those that wait for it.
 */
static bool link_earlier_reader(struct ordering *ordering, const struct file_access *access,
                                graph_words *sources)
{
    struct file_order *order = ordering->order;
    uint32_t outermost = access->node;
    each_waiter (order, access->node, waiter)
        outermost = waiter;
    if (ordering->part->can_wait && !ordering->part->can_wait(ordering->part->data, outermost))
        return true;
    sources->count = 0;
    order_forget_search(order);
    path_each_list (&order->paths, access->path, PATH_WRITTEN, list)
        path_each_entry (&order->paths, list, entry) {
            const uint32_t writer = order_access(order, entry)->node;
            if (entry < ordering->before.entries)
                break;
            if (!ordering_spend(ordering, 1) ||
                (!moment_follows(order, start_of(writer), start_of(outermost), GRAPH_NONE) &&
                 !push_once(ordering, sources, writer)))
                return false;
        }
    each_waiter (order, access->node, waiter)
        if (!wait_for(ordering, sources, false, access, waiter))
            return false;
    return true;
}

/* Whether this is the first time that the key is asked about. */
static bool is_new(struct map *seen, uint64_t key, bool *failed)
{
    struct map_entry *entry = map_insert(seen, MAP_ID(key));
    *failed |= !entry;
    return entry && entry->number++ == 0;
}

bool ordering_link_earlier_readers(struct ordering *ordering)
{
    struct file_order *order = ordering->order;
    struct map lists = {0}, readers = {0};
    graph_words sources = {0};
    bool linked = true, failed = false;
    for (size_t i = ordering->before.accesses; order->parts.count && i < order->accesses.count;
         i++) {
        if (!order->accesses.items[i].writes)
            continue;
        path_each_list (&order->paths, order->accesses.items[i].path, PATH_READ, list) {
            if (order->paths.lists.items[list] == GRAPH_NONE || !is_new(&lists, list, &failed))
                continue;
            path_each_entry (&order->paths, list, entry)
                if (linked && entry < ordering->before.entries &&
                    is_new(&readers, order->paths.entries.items[entry].item, &failed))
                    linked = link_earlier_reader(ordering, order_access(order, entry), &sources);
        }
    }
    map_fini(&lists);
    map_fini(&readers);
    vec_fini(&sources);
    return linked && (!failed || error_no_memory(ordering->error));
}
