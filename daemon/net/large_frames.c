#include "net/large_frames.h"

#include "net/internal.h"

bool connection_take_frame(struct connection *connection, struct buffer *taken)
{
    return stream_take_frame(&connection->stream, taken);
}

bool connection_send_values(struct connection *connection, struct frame_header frame,
                            const void *message, const int *descriptors,
                            struct stream_values values, struct error *error)
{
    connection->stream.offered = values;
    const bool sent = connection_send(connection, frame, message, descriptors, error);
    connection->stream.offered = (struct stream_values){0};
    return sent;
}
