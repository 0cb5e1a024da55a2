/* Variables, channels and registered graphs have names that are private to each user. */
#ifndef TASKLOOM_STATE_NAMES_H
#define TASKLOOM_STATE_NAMES_H

#include <sys/types.h>

#include "base/buffer.h"
#include "graph/program.h"

/* An owner and a name, as one key for a map. */
struct owned_name {
    size_t size;
    char bytes[sizeof(uid_t) + GRAPH_MAX_NAME];
};

/* Spells a map's two key arguments. */
#define MAP_OWNED(key) (key).bytes, (key).size

/* The name must have passed name_check(). */
struct owned_name owned_name(uid_t owner, struct span name);

/* `what` is "variable", "channel" or "graph". */
bool name_check(struct span name, const char *what, struct error *error);

#endif
