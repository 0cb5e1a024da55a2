#include "state/names.h"

#include "base/macros.h"

struct owned_name owned_name(uid_t owner, struct span name)
{
    struct owned_name key = {.size = sizeof owner + MIN(name.size, GRAPH_MAX_NAME)};
    memcpy(key.bytes, &owner, sizeof owner);
    memcpy(key.bytes + sizeof owner, name.data, key.size - sizeof owner);
    return key;
}

bool name_check(struct span name, const char *what, struct error *error)
{
    return (name.size && name.size <= GRAPH_MAX_NAME && text_is_printable(name.data, name.size)) ||
           error_set(error, ERROR_INVALID, "a %s's name is 1 to %d bytes of printable text", what,
                     GRAPH_MAX_NAME);
}
