/* Turns a unit's edges forwards, and fuses its chains. */
#include "plan/plan.h"

#include "base/macros.h"

/* From this many edges on, workers batch their arrivals at a task. Lower: batches are too small to
 * repay their bookkeeping. Higher: workers fight over the counter's cache line. */
enum {
    WIDE_DEGREE = 16
};

/* Sends on one channel leave in plan order, so each follows the one before. Such an edge only
 * orders: it is no parent, and so passes on no failure. */
struct send_order {
    uint32_t before, after;
};
typedef VEC(struct send_order) send_orders;

static bool order_sends(const struct plan_unit *unit, send_orders *orders)
{
    const struct graph *graph = unit->graph;
    if (!(graph->kinds & KIND_BIT(TASK_SEND)))
        return true;
    struct map latest = {0};
    bool ok = true;
    for (uint32_t position = 0; ok && position < unit->task_count; position++) {
        const uint32_t task = graph_ordered(graph, position);
        const struct graph_op op = graph_task_op(graph, task);
        if (op.kind != TASK_SEND)
            continue;
        const char *peer = attributes_text(graph, graph_attributes(graph, task), KEY_TO);
        const char *channel = graph_text(graph, op.argument);
        struct digest key = {0};
        digest_add(&key, channel, strlen(channel));
        if (peer)
            digest_add(&key, peer, strlen(peer));
        struct map_entry *entry = map_insert(&latest, &key, sizeof key);
        ok = entry && (!entry->number ||
                       vec_push(orders, (struct send_order){(uint32_t)entry->number - 1, task}));
        if (ok)
            entry->number = task + 1;
    }
    map_fini(&latest);
    return ok;
}

static uint32_t edge_to(const struct plan_links *links, uint32_t task)
{
    const uint32_t degree = links->degrees[task];
    return task | (degree == 1 ? EDGE_SOLE : 0) | (degree >= WIDE_DEGREE ? EDGE_WIDE : 0);
}

/* Leaves in starts[task] where the task's edges end, and the end's own edges in place. */
static void count_edges(const struct plan_unit *unit, const send_orders *orders,
                        struct plan_links *links)
{
    const struct graph_lists *parents = graph_parent_lists(unit->graph);
    const uint32_t count = unit->task_count;
    memset(links->starts, 0, (count + (size_t)1) * sizeof(uint32_t));
    vec_each (&parents->words, parent)
        links->starts[*parent]++;
    for (uint32_t task = 0; task < count; task++)
        links->degrees[task] = graph_list(parents, task).count;
    vec_each (orders, order) {
        links->starts[order->before]++;
        links->degrees[order->after]++;
    }
    uint32_t sinks = 0;
    for (uint32_t task = 0; task < count; task++)
        sinks += links->starts[task] == 0;
    links->degrees[count] = sinks;

    const uint32_t to_end = edge_to(links, count);
    uint32_t total = 0;
    for (uint32_t task = 0; task < count; task++) {
        const uint32_t children = links->starts[task];
        links->starts[task] = total + children;
        if (children == 0)
            links->edges[total] = to_end;
        total += MAX(children, 1);
    }
    links->starts[count] = total;
}

/* Fills each task's edges from the back, which moves starts[task] to where they begin. */
static void fill_edges(const struct plan_unit *unit, const send_orders *orders,
                       struct plan_links *links)
{
    const struct graph_lists *lists = graph_parent_lists(unit->graph);
    vec_each (orders, order)
        links->edges[--links->starts[order->before]] = edge_to(links, order->after);
    for (uint32_t task = unit->task_count; task-- > 0;) {
        const struct words parents = graph_list(lists, task);
        const uint32_t edge = edge_to(links, task);
        for (uint32_t i = 0; i < parents.count; i++)
            links->edges[--links->starts[parents.items[i]]] = edge;
    }
    for (uint32_t task = 0; task < unit->task_count; task++) {
        const uint32_t first = links->edges[links->starts[task]];
        const bool fused = links->starts[task + 1] - links->starts[task] == 1 &&
                           first & EDGE_SOLE && (first & EDGE_TASK) != unit->task_count;
        links->chain_count += !fused;
        if (links->degrees[task] == 0)
            links->roots[links->root_count++] = task;
    }
}

static struct plan_links *links_create(const struct plan_unit *unit)
{
    send_orders orders = {0};
    struct plan_links *links = NULL;
    const size_t tasks = unit->task_count + (size_t)1;
    if (order_sends(unit, &orders)) {
        const size_t edges = graph_parent_lists(unit->graph)->words.count + orders.count + tasks;
        if (edges <= EDGE_TASK)
            links = malloc(sizeof *links + (3 * tasks + edges) * sizeof(uint32_t));
    }
    if (links) {
        uint32_t *words = (uint32_t *)(links + 1);
        *links = (struct plan_links){.starts = words,
                                     .degrees = words + tasks,
                                     .roots = words + 2 * tasks,
                                     .edges = words + 3 * tasks};
        count_edges(unit, &orders, links);
        fill_edges(unit, &orders, links);
    }
    vec_fini(&orders);
    return links;
}

const struct plan_links *plan_links(const struct plan_unit *unit)
{
    struct plan_unit *shared = unconst(unit);
    struct plan_links *links = atomic_load_explicit(&shared->links, memory_order_acquire);
    if (likely(links))
        return links;
    /* Racing threads each make their own, so that none waits and callers may hold any lock. */
    struct plan_links *made = links_create(unit);
    if (!made || atomic_compare_exchange_strong(&shared->links, &links, made))
        return made;
    free(made);
    return links;
}

static bool follows(const struct graph *graph, uint32_t task, uint32_t parent)
{
    const struct words parents = graph_parents(graph, task);
    for (uint32_t i = 0; i < parents.count; i++)
        if (parents.items[i] == parent)
            return true;
    return false;
}

bool plan_is_chain(const struct plan_unit *unit)
{
    enum {
        UNKNOWN,
        NO,
        YES
    };
    struct plan_unit *shared = unconst(unit);
    const unsigned char known = atomic_load_explicit(&shared->chained, memory_order_relaxed);
    if (known != UNKNOWN)
        return known == YES;
    const struct graph *graph = unit->graph;
    bool chain = true;
    for (uint32_t position = 1; chain && position < unit->task_count; position++)
        chain = follows(graph, graph_ordered(graph, position), graph_ordered(graph, position - 1));
    atomic_store_explicit(&shared->chained, chain ? YES : NO, memory_order_relaxed);
    return chain;
}
