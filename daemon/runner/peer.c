#include <sys/socket.h>

#include "base/io.h"
#include "base/mem.h"
#include "runner/internal.h"

struct peer {
    uv_poll_t poll;
    struct runners *runners;
    int socket;
    peer_heard_fn *heard;
    void *owner;
};

/* One message for each turn of the loop: a second read would almost always find nothing. */
static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct peer *peer = poll->data;
    if (status < 0) /* libuv stops watching, but what was sent before the error is still to read */
        peer_listen(peer, true);
    struct channel_message message;
    const enum channel_status received =
        channel_receive(peer->socket, &peer->runners->inbox, &message, MSG_DONTWAIT);
    if (received == CHANNEL_MESSAGE) {
        channel_close_fds(&message);
        peer->heard(peer->owner, &message);
    } else if (received == CHANNEL_CLOSED) {
        peer->heard(peer->owner, NULL);
    }
}

struct peer *peer_open(struct runners *runners, int socket, peer_heard_fn *heard, void *owner)
{
    struct peer *peer = mem_new(struct peer);
    *peer = (struct peer){.runners = runners, .socket = socket, .heard = heard, .owner = owner};
    mem_check(uv_poll_init(runners->loop, &peer->poll, socket) == 0);
    peer->poll.data = peer;
    runners->references++;
    peer_listen(peer, true);
    return peer;
}

void peer_send(struct peer *peer, const struct channel_message *message)
{
    if (!channel_send(peer->socket, message, 0))
        (void)shutdown(peer->socket, SHUT_RDWR);
}

void peer_listen(struct peer *peer, bool listening)
{
    if (listening)
        (void)uv_poll_start(&peer->poll, UV_READABLE, on_readable);
    else
        (void)uv_poll_stop(&peer->poll);
}

static void on_closed(uv_handle_t *handle)
{
    struct peer *peer = handle->data;
    runners_drop_reference(peer->runners);
    free(peer);
}

void peer_close(struct peer **peer)
{
    if (!*peer)
        return;
    uv_close((uv_handle_t *)&(*peer)->poll, on_closed);
    io_close(&(*peer)->socket);
    *peer = NULL;
}
