/* A page that the two ends of a Unix socket share, through which a few bytes reach a reader that is
 * polling with no system call on either side.
 *
 * It only shortcuts the socket, and the bytes keep their order. A reader opens its box with the
 * number of bytes that it has received. A writer may fill the box only if that is the number it has
 * written, and otherwise uses the socket. The reader closes its box before it reads the socket or
 * sleeps, so nothing is overtaken and no wake-up is needed. Neither end trusts the page.
 *
 * A zeroed mailbox has no page. One thread at each end. */
#ifndef TASKLOOM_PROTO_MAILBOX_H
#define TASKLOOM_PROTO_MAILBOX_H

#include "base/buffer.h"

#include <stdint.h>

struct mailbox_side;

struct mailbox {
    struct mailbox_side *in, *out;
    bool open;
};

/* The daemon makes the page, and gets a descriptor to pass on, or -1. The client joins with that.
 * `written` counts all that this end has written so far. */
int mailbox_create(struct mailbox *mailbox, uint64_t written);
bool mailbox_join(struct mailbox *mailbox, int fd, uint64_t written);
void mailbox_fini(struct mailbox *mailbox);

/* The writer's side: try to post, and after writing to the socket instead, say so. */
bool mailbox_post(struct mailbox *mailbox, uint64_t written, const void *data, size_t size);
void mailbox_note_written(struct mailbox *mailbox, uint64_t written);

/* Opens the box if need be. True if it, or the socket, has something. */
bool mailbox_look(struct mailbox *mailbox, uint64_t received);

/* Closes the box, appends what it held to `in`, and returns how many bytes that was. */
size_t mailbox_close(struct mailbox *mailbox, struct buffer *in);

#endif
