#include "proto/values.h"

#include <sys/stat.h>

#include "base/io.h"
#include "proto/graph_codec.h"
#include "value/memfd.h"

void enclosures_fini(struct enclosures *enclosures)
{
    while (enclosures->count)
        io_close(&enclosures->fds[--enclosures->count]);
}

Wire__Value value_to_message(const struct value *value, struct enclosures *enclosures)
{
    const struct value_view view = value_view_of(value);
    Wire__Value message = value_to_wire(&view);
    if (!enclosures || !value->boxed)
        return message;
    const int fd = view.size >= MEMFD_THRESHOLD && enclosures->count < FRAME_MAX_DESCRIPTORS
                       ? value_share(value, &enclosures->copied, NULL)
                       : -1;
    if (fd < 0) {
        enclosures->copied += view.size;
        return message;
    }
    enclosures->fds[enclosures->count++] = fd;
    message.memfd = (uint32_t)enclosures->count;
    message.data = (ProtobufCBinaryData){0};
    return message;
}

bool value_from_message(struct value *value, const Wire__Value *message, const int *fds,
                        size_t fd_count, struct error *error)
{
    struct value_view view = {.type = VALUE_OPAQUE};
    *value = (struct value){0};
    if (message && message->type == WIRE__VALUE_TYPE__VALUE_OPAQUE)
        return value_wrap(value, &view, NULL, NULL, error);
    if (!message || !message->memfd)
        return value_from_wire(&view, message, error) && value_from_view(value, &view, error);

    struct stat status;
    if (message->memfd > fd_count || fstat(fds[message->memfd - 1], &status) != 0)
        return error_set(error, ERROR_INVALID, "its descriptor did not come with it");
    /* The length of bytes is that of their memfd. */
    view = (struct value_view){.type = (enum value_type)message->type,
                               .rank = (uint32_t)message->n_dims,
                               .dims = message->dims,
                               .size = (size_t)status.st_size};
    if (!value_map_memfd(value, fds[message->memfd - 1], &view, error))
        return false;
    view = value_view_of(value);
    if (view_check(&view, error))
        return true;
    value_release(value);
    return false;
}
