#include <sys/socket.h>

#include "base/io.h"
#include "base/mem.h"
#include "runner/internal.h"

struct channel_watch {
    uv_poll_t poll;
    struct runners *runners;
    int socket;
    watch_heard_fn *heard;
    void *owner;
};

/* One message for each turn of the loop: a second read would almost always find nothing. */
static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct channel_watch *channel = poll->data;
    if (status < 0) /* libuv stops watching, but what was sent before the error is still to read */
        watch_listen(channel, true);
    struct channel_message message;
    const enum channel_status received =
        channel_receive(channel->socket, &channel->runners->inbox, &message, MSG_DONTWAIT);
    if (received == CHANNEL_MESSAGE) {
        channel_close_fds(&message);
        channel->heard(channel->owner, &message);
    } else if (received != CHANNEL_EMPTY) {
        channel->heard(channel->owner, NULL);
    }
}

struct channel_watch *watch_open(struct runners *runners, int socket, watch_heard_fn *heard,
                                 void *owner)
{
    struct channel_watch *channel = mem_new(struct channel_watch);
    *channel = (struct channel_watch){
        .runners = runners, .socket = socket, .heard = heard, .owner = owner};
    mem_check(uv_poll_init(runners->loop, &channel->poll, socket) == 0);
    channel->poll.data = channel;
    runners->references++;
    runners->watches++;
    watch_listen(channel, true);
    return channel;
}

void watch_send(struct channel_watch *channel, const struct channel_message *message)
{
    if (!channel_send(channel->socket, message, 0))
        (void)shutdown(channel->socket, SHUT_RDWR);
}

int watch_socket(const struct channel_watch *channel)
{
    return channel->socket;
}

void watch_listen(struct channel_watch *channel, bool listening)
{
    if (listening)
        (void)uv_poll_start(&channel->poll, UV_READABLE, on_readable);
    else
        (void)uv_poll_stop(&channel->poll);
}

static void on_closed(uv_handle_t *handle)
{
    struct channel_watch *channel = handle->data;
    runners_drop_reference(channel->runners);
    free(channel);
}

void watch_close(struct channel_watch **channel)
{
    if (!*channel)
        return;
    uv_close((uv_handle_t *)&(*channel)->poll, on_closed);
    io_close(&(*channel)->socket);
    (*channel)->runners->watches--;
    *channel = NULL;
}
