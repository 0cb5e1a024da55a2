#include "proto/mailbox.h"

#include "base/io.h"
#include "base/macros.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A box's state has one of these in its low bits. The bits above count bytes: when it is OPEN,
 * those that the reader has received; when it is FULL, those in the box. */
enum {
    CLOSED,
    OPEN,
    FULL,
    STATE_BITS = 2,
    STATE_MASK = (1 << STATE_BITS) - 1
};

/* Whoever changes `state` releases, and whoever acts on it acquires: that hands `data` over. */
struct mailbox_side {
    _Atomic uint64_t state;
    _Atomic uint64_t written; /* the writer's total after it last used the socket; only a hint */
    char data[];              /* the rest of its half of the memory */
};

static size_t capacity(const struct mailbox *mailbox)
{
    return mailbox->size / 2 - sizeof(struct mailbox_side);
}

static bool map(struct mailbox *mailbox, int fd, size_t size, bool is_daemon, uint64_t written)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return false;
    struct mailbox_side *const sides[] = {(void *)memory, (void *)(memory + size / 2)};
    *mailbox = (struct mailbox){.in = sides[!is_daemon], .out = sides[is_daemon], .size = size};
    mailbox_note_written(mailbox, written);
    return true;
}

int mailbox_create(struct mailbox *mailbox, size_t limit, uint64_t written)
{
    const size_t size = limit >= MAILBOX_LARGE ? MAILBOX_LARGE : MAILBOX_SMALL;
    /* It is sealed because touching memory that the peer had truncated would raise SIGBUS. */
    int fd = memfd_create("taskloom-mailbox", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || fallocate(fd, 0, 0, (off_t)size) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
        !map(mailbox, fd, size, true, written)) {
        io_close(&fd);
        return -1;
    }
    /* Until the client joins, the socket may always have something. */
    atomic_store_explicit(&mailbox->in->written, UINT64_MAX, memory_order_relaxed);
    return fd;
}

bool mailbox_join(struct mailbox *mailbox, int fd, uint64_t written)
{
    struct stat status;
    return !mailbox->in && fstat(fd, &status) == 0 &&
           (status.st_size == MAILBOX_SMALL || status.st_size == MAILBOX_LARGE) &&
           map(mailbox, fd, (size_t)status.st_size, false, written);
}

void mailbox_fini(struct mailbox *mailbox)
{
    if (mailbox->in)
        (void)munmap(MIN(mailbox->in, mailbox->out), mailbox->size);
    *mailbox = (struct mailbox){0};
}

bool mailbox_post(struct mailbox *mailbox, uint64_t written, const void *data, size_t size)
{
    struct mailbox_side *box = mailbox->out;
    uint64_t expected = written << STATE_BITS | OPEN;
    if (!box || size > capacity(mailbox) ||
        atomic_load_explicit(&box->state, memory_order_acquire) != expected)
        return false;
    memcpy(box->data, data, size);
    return atomic_compare_exchange_strong_explicit(&box->state, &expected,
                                                   size << STATE_BITS | FULL, memory_order_release,
                                                   memory_order_relaxed);
}

void mailbox_note_written(struct mailbox *mailbox, uint64_t written)
{
    if (mailbox->out)
        atomic_store_explicit(&mailbox->out->written, written, memory_order_relaxed);
}

bool mailbox_look(struct mailbox *mailbox, uint64_t received)
{
    struct mailbox_side *box = mailbox->in;
    if (!mailbox->open)
        atomic_store_explicit(&box->state, received << STATE_BITS | OPEN, memory_order_release);
    mailbox->open = true;
    return (atomic_load_explicit(&box->state, memory_order_relaxed) & STATE_MASK) == FULL ||
           atomic_load_explicit(&box->written, memory_order_relaxed) > received;
}

size_t mailbox_close(struct mailbox *mailbox, struct buffer *in)
{
    if (!mailbox->open)
        return 0;
    mailbox->open = false;
    const uint64_t state =
        atomic_exchange_explicit(&mailbox->in->state, CLOSED, memory_order_acquire);
    if ((state & STATE_MASK) != FULL)
        return 0;
    const size_t size = MIN(state >> STATE_BITS, capacity(mailbox));
    buffer_append(in, mailbox->in->data, size);
    return size;
}
