#include "base/path.h"

bool path_next_name(struct span *rest, struct span *name)
{
    while (rest->size && rest->data[0] == '/')
        *rest = (struct span){rest->data + 1, rest->size - 1};
    if (rest->size == 0)
        return false;
    const char *slash = memchr(rest->data, '/', rest->size);
    *name = (struct span){rest->data, slash ? (size_t)(slash - rest->data) : rest->size};
    *rest = (struct span){rest->data + name->size, rest->size - name->size};
    return true;
}

bool path_follow(struct buffer *path, const char *step)
{
    if (step[0] == '/' || path->size == 1)
        buffer_truncate(path, 0);
    struct span rest = span_of(step);
    for (struct span name; path_next_name(&rest, &name);) {
        if (span_equal(name, span_of(".."))) {
            const char *slash = memrchr(buffer_text(path), '/', path->size);
            buffer_truncate(path, slash ? (size_t)(slash - path->data) : 0);
        } else if (!span_equal(name, span_of("."))) {
            buffer_append(path, "/", 1);
            buffer_append(path, name.data, name.size);
        }
    }
    if (path->size == 0)
        buffer_append(path, "/", 1);
    return !path->failed;
}

bool path_normalize(struct buffer *path, const char *directory, const char *name)
{
    buffer_clear(path);
    return path_follow(path, directory) && path_follow(path, name);
}

bool path_covers(struct span folder, struct span path)
{
    return folder.size <= path.size && memcmp(folder.data, path.data, folder.size) == 0 &&
           (folder.size == path.size || folder.size == 1 || path.data[folder.size] == '/');
}
