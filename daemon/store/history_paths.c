/* Which records a path stands for. */
#include "store/history.h"

bool path_is_within(struct span path, struct span outer)
{
    if (outer.size == 0)
        return true;
    return path.size >= outer.size && memcmp(path.data, outer.data, outer.size) == 0 &&
           (path.size == outer.size || strchr("/[:", path.data[outer.size]));
}

bool history_passes_hold(const struct history_passes *passes, struct span path)
{
    const size_t start = passes->loop.size + 1;
    if (path.size <= start || path.data[start - 1] != '[' ||
        memcmp(path.data, passes->loop.data, passes->loop.size) != 0)
        return false;
    uint64_t pass = 0;
    for (size_t i = start; i < path.size && path.data[i] != ']'; i++)
        pass = pass * 10 + (uint64_t)(path.data[i] - '0');
    return pass < passes->before;
}
