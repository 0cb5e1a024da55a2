#include "state/names.h"

#include "base/macros.h"

void owned_name_init(struct owned_name *key, uid_t owner, struct span name)
{
    const size_t size = MIN(name.size, sizeof key->bytes - sizeof owner);
    memcpy(key->bytes, &owner, sizeof owner);
    memcpy(key->bytes + sizeof owner, name.data, size);
    key->size = sizeof owner + size;
}

bool name_check(struct span name, const char *what, struct error *error)
{
    return (name.size && name.size <= GRAPH_MAX_NAME && text_is_printable(name.data, name.size)) ||
           error_set(error, ERROR_INVALID, "a %s's name is 1 to %d bytes of printable text", what,
                     GRAPH_MAX_NAME);
}
