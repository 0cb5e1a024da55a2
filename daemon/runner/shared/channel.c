#include "runner/shared/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macros.h"
#include "proto/descriptors.h"

enum {
    INLINE_LIMIT = 32 * 1024
};

struct header {
    uint32_t type;
    uint32_t spilled; /* the body's size if it is in the last descriptor, else 0 */
};

_Static_assert(CHANNEL_MAX_FDS + 1 <= FRAME_MAX_DESCRIPTORS, "a spilled body takes one more");

bool channel_send(int socket, const struct channel_message *message, int flags)
{
    if (message->size > CHANNEL_BODY_LIMIT) {
        errno = E2BIG;
        return false;
    }
    const bool spills = message->size > INLINE_LIMIT;
    int spill = spills ? io_sealed_copy("message", message->body, message->size) : -1;
    if (spills && spill < 0)
        return false;
    int fds[CHANNEL_MAX_FDS + 1];
    memcpy(fds, message->fds, sizeof message->fds);
    fds[message->fd_count] = spill;
    struct header header = {message->type, spills ? (uint32_t)message->size : 0};
    struct iovec parts[2] = {{&header, sizeof header}, {unconst(message->body), message->size}};
    const ssize_t sent = TEMP_FAILURE_RETRY(
        descriptors_send(socket, parts, spills ? 1 : 2, fds, message->fd_count + spills, flags));
    io_close(&spill);
    return sent >= 0;
}

bool channel_send_body(int socket, uint32_t type, const void *body, size_t size)
{
    const struct channel_message message = {.type = type, .body = body, .size = size};
    return channel_send(socket, &message, 0);
}

bool channel_send_text(int socket, uint32_t type, const char *text)
{
    return channel_send_body(socket, type, text, strlen(text));
}

static bool read_spilled(int fd, size_t size, struct buffer *storage)
{
    char *room = size <= CHANNEL_BODY_LIMIT ? buffer_reserve(storage, size) : NULL;
    /* Only a memfd has seals, and reading one can't hang. */
    return room && fcntl(fd, F_GET_SEALS) > 0 && io_read_at(fd, room, size, 0) == (ssize_t)size;
}

enum channel_status channel_receive(int socket, struct buffer *storage,
                                    struct channel_message *message, int flags)
{
    buffer_clear(storage);
    struct header header = {0};
    struct descriptors received;
    struct iovec parts[2] = {{&header, sizeof header},
                             {buffer_reserve(storage, INLINE_LIMIT), INLINE_LIMIT}};
    ssize_t got;
    /* A channel that died with mail unread is reported once, ahead of what it had sent. */
    do
        got = descriptors_receive(socket, parts, 2, &received, flags);
    while (got < 0 && (errno == EINTR || errno == ECONNRESET));
    if (got < 0)
        return errno == EAGAIN ? CHANNEL_EMPTY : CHANNEL_CLOSED;

    int *fds = received.fds;
    size_t count = received.count;
    bool sound = (size_t)got >= sizeof header && !received.cut;
    if (sound && header.spilled) {
        sound = count > 0 && read_spilled(fds[count - 1], header.spilled, storage);
        if (count > 0)
            io_close(&fds[--count]);
    }
    if (!sound || count > CHANNEL_MAX_FDS) {
        while (count)
            io_close(&fds[--count]);
        if (!received.cut || (size_t)got < sizeof header || header.spilled)
            return CHANNEL_CLOSED;
    }
    buffer_commit(storage, header.spilled ? header.spilled : (size_t)got - sizeof header);
    *message = (struct channel_message){
        .type = header.type, .body = storage->data, .size = storage->size, .fd_count = count};
    memcpy(message->fds, fds, count * sizeof(int));
    return sound ? CHANNEL_MESSAGE : CHANNEL_CUT;
}

void channel_close_fds(struct channel_message *message)
{
    while (message->fd_count)
        io_close(&message->fds[--message->fd_count]);
}
