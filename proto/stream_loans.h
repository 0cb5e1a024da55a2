/* Large values leave a stream without being copied into its queue, which would hold up the sender's
 * loop for a millisecond a megabyte. The stream keeps a reference to each, and moves its bytes a
 * piece at a time when their turn has come. Private to the stream. */
#ifndef TASKLOOM_PROTO_STREAM_LOANS_H
#define TASKLOOM_PROTO_STREAM_LOANS_H

#include "proto/stream.h"

/* Queues a frame as frame_append() would. A failure queues nothing. */
bool loans_append_frame(struct stream *stream, struct frame_header frame,
                        const ProtobufCMessage *message, struct stream_values values, size_t limit,
                        struct error *error);

/* Notes that `size` more bytes of the first loan have been moved. False if that completes a memfd
 * which can't be sealed. */
bool loans_advance(struct stream *stream, size_t size);

/* Ends all but the first `kept`. */
void loans_drop(struct stream *stream, size_t kept);

#endif
