/* Frames that are too large for the loop to copy in one turn. Loop thread only. */
#ifndef TASKLOOM_NET_LARGE_FRAMES_H
#define TASKLOOM_NET_LARGE_FRAMES_H

#include "net/server.h"
#include "proto/stream.h"

/* From the `frame` event: hands over the buffer that `body` points into. False without memory. */
bool connection_take_frame(struct connection *connection, struct buffer *taken);

/* As connection_send(), but it takes references to the `values` instead of copying them. */
bool connection_send_values(struct connection *connection, struct frame_header frame,
                            const void *message, const int *descriptors,
                            struct stream_values values, struct error *error);

#endif
