#include "files/path_tree.h"

#include "base/mem.h"
#include "base/path.h"
#include "base/vec.h"

void path_tree_fini(struct path_tree *tree)
{
    map_fini(&tree->nodes);
    buffer_fini(&tree->key);
}

static struct path_node *find_or_add(struct path_tree *tree, struct path_node *parent,
                                     uint64_t prefix, struct span name)
{
    struct buffer *key = &tree->key;
    buffer_clear(key);
    mem_check(buffer_append(key, &prefix, sizeof prefix) &&
              buffer_append(key, name.data, name.size));
    struct map_entry *entry = mem_must(map_insert(&tree->nodes, key->data, key->size));
    if (entry->value)
        return entry->value;
    struct path_node *node = entry->value = mem_must(calloc(1, sizeof *node + key->size));
    node->parent = parent;
    node->key_size = key->size;
    memcpy(node->key, key->data, key->size);
    if (parent) {
        parent->references++;
        list_push_back(&parent->children, &node->sibling);
    }
    return node;
}

struct path_node *path_tree_enter(struct path_tree *tree, uid_t uid, const char *path)
{
    struct path_node *node = find_or_add(tree, NULL, uid, span_of(""));
    for (struct span rest = span_of(path), name; path_next_name(&rest, &name);)
        node = find_or_add(tree, node, (uintptr_t)node, name);
    node->references++;
    return node;
}

void path_tree_release(struct path_tree *tree, struct path_node *node)
{
    while (node && --node->references == 0) {
        struct path_node *parent = node->parent;
        map_remove(&tree->nodes, node->key, node->key_size);
        list_remove(&node->sibling);
        free(node);
        node = parent;
    }
}

struct path_node *path_tree_next(const struct path_node *start, const struct path_node *node,
                                 bool *above)
{
    if (*above)
        return node->parent;
    struct path_node *next = list_first(&node->children, struct path_node, sibling);
    for (; !next && node != start; node = node->parent)
        next = list_next(&node->parent->children, node, struct path_node, sibling);
    *above = !next;
    return next ? next : start->parent;
}

void path_node_spell(const struct path_node *node, struct buffer *out)
{
    VEC(struct span) names = {0};
    for (; node->parent; node = node->parent)
        mem_check(vec_push(&names, (struct span){node->key + sizeof(uint64_t),
                                                 node->key_size - sizeof(uint64_t)}));
    if (names.count == 0)
        buffer_append_text(out, "/");
    while (names.count) {
        const struct span name = vec_pop(&names);
        buffer_printf(out, "/%.*s", (int)name.size, name.data);
    }
    vec_fini(&names);
}
