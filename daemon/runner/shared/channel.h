/*
 * Typed messages with descriptors, over a Unix SOCK_SEQPACKET socket. A message arrives whole or
 * not at all, even if its sender is killed. A large body travels in a memfd, so a few messages of
 * any size always fit the socket's buffer, and sending them doesn't block.
 */
#ifndef TASKLOOM_RUNNER_SHARED_CHANNEL_H
#define TASKLOOM_RUNNER_SHARED_CHANNEL_H

#include <stdint.h>

#include "base/buffer.h"

enum {
    CHANNEL_MAX_FDS = 3,
    CHANNEL_BODY_LIMIT = 1 << 30
};

struct channel_message {
    uint32_t type;
    const void *body; /* when received: aligned as by malloc, and followed by a NUL */
    size_t size;
    int fds[CHANNEL_MAX_FDS]; /* when received: the receiver's to close */
    size_t fd_count;
};

enum channel_status {
    CHANNEL_MESSAGE,
    CHANNEL_EMPTY,
    CHANNEL_CUT, /* the receiver had no room for its descriptors: the message comes without them */
    CHANNEL_CLOSED
};

/* `flags` is 0 or MSG_DONTWAIT. False, with errno, if nothing was sent. */
bool channel_send(int socket, const struct channel_message *message, int flags);

/* The same for a body with no descriptors, and for text. Both may wait for room. */
bool channel_send_body(int socket, uint32_t type, const void *body, size_t size);
bool channel_send_text(int socket, uint32_t type, const char *text);

/* The body lies in `storage` until that is used again. A malformed message counts as closing. */
enum channel_status channel_receive(int socket, struct buffer *storage,
                                    struct channel_message *message, int flags);

void channel_close_fds(struct channel_message *message);

#endif
