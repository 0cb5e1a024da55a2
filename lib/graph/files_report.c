/* Shows an order to people and to the scheduler, which know only of edges between tasks. */
#include "graph/files_internal.h"

/* Many writers and many readers of one path would make an edge for each pair. */
enum {
    EDGES_A_PATH = 16,
    SPARE_EDGES = 16384,
};

bool file_order_visit(const struct file_order *order, uint32_t node, bool readers,
                      file_node_visitor *visit, void *data)
{
    graph_words joins = {0};
    bool going = vec_push(&joins, node);
    while (going && joins.count) {
        const struct file_node *self = order_node(order, vec_pop(&joins));
        for (uint32_t at = readers ? self->waiters : self->waits; going && at != GRAPH_NONE;) {
            const struct file_wait *wait = &order->waits.items[at];
            const uint32_t other = readers ? wait->to : wait->from;
            if (order_node(order, other)->kind == FILE_JOIN)
                going = vec_push(&joins, other);
            else if (wait->kind != WAIT_AS_STAND_IN)
                going = visit(data, other);
            at = readers ? wait->next_waiter : wait->next_wait;
        }
    }
    vec_fini(&joins);
    return going;
}

/* Between two tasks of one subgraph; or, with no graph, between two top-level numbers. */
struct task_edge {
    const struct graph *graph;
    uint32_t writer, reader;
};

struct edge_list {
    const struct file_order *order;
    VEC(struct task_edge) edges;
    struct map listed;
    uint32_t reader;
    uint64_t room;
    bool failed;
};

static bool list_edge(void *data, uint32_t writer)
{
    struct edge_list *list = data;
    const struct file_order *order = list->order;
    /* Up from both to where they part. A parent has a lower number than its children. */
    const struct file_node *from = order_node(order, writer), *to = order_node(order, list->reader);
    while (from->parent != to->parent) {
        const bool from_is_top = order_node(order, from->parent)->parent == GRAPH_NONE;
        const bool to_is_top = order_node(order, to->parent)->parent == GRAPH_NONE;
        if (from_is_top && to_is_top)
            break;
        if (to_is_top || (!from_is_top && from->parent > to->parent))
            from = order_node(order, from->parent);
        else
            to = order_node(order, to->parent);
    }
    if (from->kind != FILE_TASK || from == to)
        return --list->room;
    struct task_edge edge = {from->graph, from->index, to->index};
    if (order_node(order, from->parent)->parent == GRAPH_NONE)
        edge = (struct task_edge){NULL, order_node(order, from->parent)->index + from->index,
                                  order_node(order, to->parent)->index + to->index};
    struct map_entry *entry = map_insert(&list->listed, &edge, sizeof edge);
    list->failed |= !entry || (entry->number++ == 0 && !vec_push(&list->edges, edge));
    return !list->failed && --list->room;
}

/* The caller frees the edges. */
static struct edge_list list_edges(const struct file_order *order)
{
    struct edge_list list = {.order = order,
                             .room = EDGES_A_PATH * order->accesses.count + SPARE_EDGES};
    for (; list.reader < order->nodes.count; list.reader++)
        if (order_node(order, list.reader)->kind != FILE_JOIN &&
            order_node(order, list.reader)->waits != GRAPH_NONE &&
            !file_order_visit(order, list.reader, false, list_edge, &list))
            break;
    map_fini(&list.listed);
    return list;
}

bool file_order_list_edges(const struct file_order *order, graph_words *pairs)
{
    struct edge_list list = list_edges(order);
    vec_each (&list.edges, edge)
        if (!edge->graph)
            list.failed |= !vec_push(pairs, edge->writer) || !vec_push(pairs, edge->reader);
    vec_fini(&list.edges);
    return !list.failed;
}

bool file_order_copy_with_edges(const struct file_order *order, const struct program *program,
                                struct program *copy)
{
    struct edge_list list = list_edges(order);
    struct map copies = {0};
    bool made = !list.failed && list.edges.count && program_copy(copy, program, NULL);
    for (uint32_t i = 0; made && i < program->graphs.count; i++)
        made = map_put(&copies, MAP_ID(i ? (uintptr_t)program_graph(program, i) : 0),
                       copy->graphs.items[i]);
    vec_each (&list.edges, edge) {
        struct graph *graph = made ? map_get(&copies, MAP_ID((uintptr_t)edge->graph)) : NULL;
        if (graph && MAX(edge->writer, edge->reader) < graph_task_count(graph))
            graph_add_after(graph, edge->reader, &edge->writer, 1);
    }
    made =
        made && program_seal(copy, NULL) && program_validate(copy, &PROGRAM_DEFAULT_LIMITS, NULL);
    if (!made)
        program_fini(copy);
    map_fini(&copies);
    vec_fini(&list.edges);
    return made;
}
