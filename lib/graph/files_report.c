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

struct edge_list {
    struct file_order *order;
    uint32_t reader;
    uint64_t room;
    bool failed;
};

static bool list_edge(void *data, uint32_t writer)
{
    struct edge_list *list = data;
    struct file_order *order = list->order;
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
    const size_t known = order->listed_edges.count;
    list->failed =
        !vec_reserve(&order->edges, 1) || !map_insert(&order->listed_edges, &edge, sizeof edge);
    if (order->listed_edges.count > known)
        order->edges.items[order->edges.count++] = edge;
    return !list->failed && --list->room;
}

bool ordering_list_edges(struct ordering *ordering)
{
    struct file_order *order = ordering->order;
    const uint64_t paths = order->accesses.count - ordering->before.accesses;
    /* The spare ones are the job's, however many parts it has. */
    struct edge_list list = {.order = order,
                             .room = EDGES_A_PATH * (paths + 1) + SPARE_EDGES -
                                     MIN(order->edges.count, (size_t)SPARE_EDGES)};
    bool going = true;
    for (size_t at = ordering->before.waits; going && at < order->waits.count; at++) {
        const struct file_wait *wait = &order->waits.items[at];
        list.reader = wait->to;
        if (wait->kind != WAIT_AS_STAND_IN && order_node(order, wait->to)->kind != FILE_JOIN)
            going = order_node(order, wait->from)->kind == FILE_JOIN
                        ? file_order_visit(order, wait->from, false, list_edge, &list)
                        : list_edge(&list, wait->from);
    }
    return !list.failed || error_no_memory(ordering->error);
}

bool file_order_list_edges(const struct file_order *order, graph_words *pairs)
{
    vec_each (&order->edges, edge)
        if (!edge->graph && !(vec_push(pairs, edge->writer) && vec_push(pairs, edge->reader)))
            return false;
    return true;
}

bool file_order_copy_with_edges(const struct file_order *order, const struct program *program,
                                struct program *copy)
{
    struct map copies = {0};
    bool made = order->edges.count && program_copy(copy, program, NULL);
    for (uint32_t i = 0; made && i < program->graphs.count; i++)
        made = map_put(&copies, MAP_ID(i ? (uintptr_t)program_graph(program, i) : 0),
                       copy->graphs.items[i]);
    vec_each (&order->edges, edge) {
        struct graph *graph = made ? map_get(&copies, MAP_ID((uintptr_t)edge->graph)) : NULL;
        if (graph && MAX(edge->writer, edge->reader) < graph_task_count(graph))
            graph_add_after(graph, edge->reader, &edge->writer, 1);
    }
    made =
        made && program_seal(copy, NULL) && program_validate(copy, &PROGRAM_DEFAULT_LIMITS, NULL);
    if (!made)
        program_fini(copy);
    map_fini(&copies);
    return made;
}
