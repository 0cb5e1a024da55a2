/* A tree of each user's paths, with a node for every name along each. A node lasts while it is
 * referred to, so the tree is only as large as the paths in use. Loop thread only. */
#ifndef TASKLOOM_FILES_PATH_TREE_H
#define TASKLOOM_FILES_PATH_TREE_H

#include <sys/types.h>

#include "base/buffer.h"
#include "base/list.h"
#include "base/map.h"

struct path_node {
    struct path_node *parent; /* NULL for "/" */
    struct list children, sibling;
    struct list items; /* for the tree's owner, who keeps a reference for each */
    size_t references; /* each child has one */
    size_t key_size;
    char key[]; /* its parent's address, or for "/" the user, and then its name */
};

/* A zeroed one is empty. */
struct path_tree {
    struct map nodes; /* by key */
    struct buffer key;
};

/* Every reference must have been released. */
void path_tree_fini(struct path_tree *tree);

/* Gives a reference to the node of a normal path (base/path.h). */
struct path_node *path_tree_enter(struct path_tree *tree, uid_t uid, const char *path);
void path_tree_release(struct path_tree *tree, struct path_node *node);

/* Steps through all that overlaps `start`: itself, what is inside it, and then the folders above
 * it. Gives NULL after the last. *above must begin as false, and says which part `node` is in. */
struct path_node *path_tree_next(const struct path_node *start, const struct path_node *node,
                                 bool *above);

/* Appends the node's path. */
void path_node_spell(const struct path_node *node, struct buffer *out);

#endif
