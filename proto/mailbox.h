/* Memory that the two ends of a Unix socket share. Through it, small frames reach a reader that is
 * polling, with no system call on either side. Each connection has its own.
 *
 * Each half of the memory is a box for one direction. It is only a shortcut beside the socket, and
 * the bytes of both form one stream, in order:
 *
 * - A reader that starts to poll opens its box, and writes in it how many bytes it has received.
 * - A writer may fill the box only if that is the number it has written, which shows that nothing
 * is still on its way through the socket. Otherwise it uses the socket.
 * - The reader closes its box, taking what is in it, before it reads the socket or sleeps. So the
 *   socket's bytes never overtake the box's, and a sleeping reader is always woken by the socket.
 *
 * Neither end trusts what the memory holds. A zeroed mailbox has none. One thread at each end. */
#ifndef TASKLOOM_PROTO_MAILBOX_H
#define TASKLOOM_PROTO_MAILBOX_H

#include "base/buffer.h"

#include <stdint.h>

/* A client says in its hello how large a mailbox it takes. Half of a large one holds a batch of
 * pipelined requests, or a graph of some thousands of edges. */
enum {
    MAILBOX_SMALL = 4 << 10,
    MAILBOX_LARGE = 64 << 10
};

struct mailbox_side;

struct mailbox {
    struct mailbox_side *in, *out;
    size_t size;
    bool open;
};

/* The daemon makes the memory, large if the client's `limit` allows, and gets a descriptor to pass
 * on, or -1. The client joins with that. `written` counts all that this end has written so far. */
int mailbox_create(struct mailbox *mailbox, size_t limit, uint64_t written);
bool mailbox_join(struct mailbox *mailbox, int fd, uint64_t written);
void mailbox_fini(struct mailbox *mailbox);

static inline bool mailbox_is_mapped(const struct mailbox *mailbox)
{
    return mailbox->in != NULL;
}

/* The writer's side. If posting fails, write to the socket, and then give the new total to
 * mailbox_note_written(): from that a polling reader learns that the socket has something. */
bool mailbox_post(struct mailbox *mailbox, uint64_t written, const void *data, size_t size);
void mailbox_note_written(struct mailbox *mailbox, uint64_t written);

/* Opens the box if need be. True if it, or the socket, has something. */
bool mailbox_look(struct mailbox *mailbox, uint64_t received);

/* Closes the box, appends what it held to `in`, and returns how many bytes that was. */
size_t mailbox_close(struct mailbox *mailbox, struct buffer *in);

#endif
