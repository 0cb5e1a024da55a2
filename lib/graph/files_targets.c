/* Narrows a job to its targets and what they need. */
#include "graph/files_internal.h"

#include "base/path.h"

static bool refuse_target(struct ordering *ordering, const char *target, uint32_t node,
                          const char *rest)
{
    const struct file_order *order = ordering->order;
    const int length = (int)(rest - target);
    if (node != GRAPH_NONE && order_node(order, node)->uncertain)
        return error_set(ordering->error, ERROR_INVALID,
                         "target \"%s\": what is inside \"%.*s\" is known only as it runs, so only "
                         "the whole of that can be a target",
                         target, length, target);
    struct nearest nearest = {.wrong = target};
    graph_offer_names(order_node(order, 0)->graph, &nearest);
    return error_set(ordering->error, ERROR_INVALID,
                     "target \"%s\" is no task or instance, and no task writes that file%s", target,
                     nearest_hint(&nearest));
}

/* Pushes the ends of a target's nodes. */
static bool find_target(struct ordering *ordering, const char *target, graph_words *moments)
{
    struct file_order *order = ordering->order;
    const char *rest = NULL;
    const uint32_t node = file_order_find(order, target, &rest);
    if (node != GRAPH_NONE && !*rest)
        return vec_push(moments, end_of(node)) || error_no_memory(ordering->error);
    struct buffer normal = {0};
    const uint32_t path = path_normalize(&normal, order->directory, target)
                              ? path_index_enter(&order->paths, span_of(normal.data))
                              : GRAPH_NONE;
    buffer_fini(&normal);
    if (path == GRAPH_NONE)
        return error_no_memory(ordering->error);
    const size_t count = moments->count;
    path_each_list (&order->paths, path, PATH_WRITTEN, list)
        path_each_entry (&order->paths, list, entry)
            if (!vec_push(moments, end_of(order_access(order, entry)->node)))
                return error_no_memory(ordering->error);
    /* Without the directory, it can't be told that a path is not one of theirs. */
    return moments->count > count || strcmp(order->directory, UNKNOWN_DIRECTORY) == 0 ||
           refuse_target(ordering, target, node, rest);
}

bool ordering_choose_targets(struct ordering *ordering)
{
    struct file_order *order = ordering->order;
    graph_words moments = {0};
    bool *needed = calloc(order->nodes.count, 2 * sizeof *needed);
    bool chosen = needed || error_no_memory(ordering->error);
    for (uint32_t i = 0; chosen && i < ordering->keys.count; i++)
        if (ordering->keys.items[i].key == KEY_TARGET)
            chosen = find_target(
                ordering, graph_text(order_node(order, 0)->graph, ordering->keys.items[i].text),
                &moments);
    while (chosen && moments.count) {
        struct moment_cursor cursor = moments_before(vec_pop(&moments));
        if (needed[cursor.moment])
            continue;
        needed[cursor.moment] = true;
        /* What an instance waits for on behalf of a reader inside it is needed only if that is. */
        for (uint32_t next; chosen && (next = moment_next(order, &cursor)) != GRAPH_NONE;)
            if (!needed[next] &&
                (cursor.wait == GRAPH_NONE || order->waits.items[cursor.wait].kind != WAIT_FOR_END))
                chosen = vec_push(&moments, next) || error_no_memory(ordering->error);
    }
    for (uint32_t node = 0; chosen && node < order->nodes.count; node++)
        order_node(order, node)->unwanted = !needed[start_of(node)];
    free(needed);
    vec_fini(&moments);
    return chosen;
}
