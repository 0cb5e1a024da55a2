#include "state/peers.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "config/config.h"
#include "lib/link.h"
#include "proto/graph_codec.h"
#include "state.pb-c.h"

#define FIRST_DELAY (20 * MILLISECOND)
#define LONGEST_DELAY (5 * SECOND)

struct peer_link {
    struct peers *peers;
    char *path;
    struct list offers; /* those that have not settled, oldest first */
    struct link *link;  /* NULL while it is down */
    uv_poll_t *poll;
    uv_timer_t timer; /* to connect, or to send what is new */
    uv_work_t dial;
    bool dialling;
    struct link *dialled; /* the dialling thread's, as is `dial_error` */
    struct error dial_error;
    bool broken;
    uint64_t delay;
    char *obstacle;
};

struct remote_offer {
    struct list link;
    struct peer_link *peer;
    struct remote_offer_options options; /* `settled` is NULL once it has been ended */
    char *channel;
    uint32_t request; /* 0 unless it is in flight */
};

static void remote_offer_destroy(struct remote_offer *offer)
{
    list_remove(&offer->link);
    value_release(&offer->options.value);
    free(offer->channel);
    free(offer);
}

static void settle(struct remote_offer *offer, const struct error *cause)
{
    struct error error;
    if (cause)
        error_format(&error, cause->code, "the peer %s refused the value: %s",
                     strrchr(offer->peer->path, '/') + 1, cause->message);
    list_remove(&offer->link);
    offer->options.settled(offer->options.data, cause ? &error : NULL);
}

static void on_reply(void *data, const struct link_reply *reply)
{
    struct remote_offer *offer = data;
    struct peer_link *peer = offer->peer;
    offer->request = 0;
    peer->broken |= reply->lost || (reply->error && reply->error->code == ERROR_UNAVAILABLE);
    if (!offer->options.settled)
        remote_offer_destroy(offer);
    else if (!reply->error || !peer->broken)
        settle(offer, reply->error);
}

static void on_forgotten(void *data, const struct link_reply *reply)
{
    ((struct peer_link *)data)->broken |= reply->lost;
}

static ProtobufCBinaryData sender_of(const struct remote_offer *offer)
{
    const struct digest *sender = &offer->options.id.sender;
    return (ProtobufCBinaryData){sizeof *sender, unconst(sender)};
}

static void send_offer(struct remote_offer *offer)
{
    const struct value_view view = value_view_of(&offer->options.value);
    Wire__Value value = value_to_wire(&view);
    Wire__NamedValue named = WIRE__NAMED_VALUE__INIT;
    named.name = offer->channel;
    named.value = &value;
    Wire__PushRequest push = WIRE__PUSH_REQUEST__INIT;
    push.value = &named;
    push.sender = sender_of(offer);
    push.sequence = offer->options.id.sequence;
    const struct link_request request = {
        .verb = WIRE__STATE_VERB__VERB_PUSH, .message = &push, .callback = on_reply, .data = offer};
    struct error error;
    offer->request = link_send(offer->peer->link, &request, &error);
    if (!offer->request)
        settle(offer, &error);
}

static void on_timer(uv_timer_t *timer);

static void schedule(struct peer_link *peer, uint64_t delay)
{
    if (!peer->peers->stopped && !uv_is_active((uv_handle_t *)&peer->timer))
        uv_timer_start(&peer->timer, on_timer, clock_milliseconds(delay), 0);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void disconnect(struct peer_link *peer)
{
    struct link *link = peer->link;
    if (peer->poll)
        uv_close((uv_handle_t *)peer->poll, free_handle);
    peer->poll = NULL;
    peer->link = NULL;
    peer->broken = true;
    link_close(link);
}

static void try_again_later(struct peer_link *peer, const char *obstacle)
{
    if (!peer->obstacle && !list_empty(&peer->offers))
        log_warning("cannot reach the peer %s, and will keep trying: %s", peer->path, obstacle);
    free(peer->obstacle);
    peer->obstacle = mem_text(obstacle);
    peer->delay = MIN(MAX(2 * peer->delay, FIRST_DELAY), LONGEST_DELAY);
    if (!list_empty(&peer->offers))
        schedule(peer, peer->delay);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct peer_link *peer = poll->data;
    if (link_pump(peer->link, 0) == LINK_DELIVERED && !peer->broken)
        peer->delay = 0;
    if (status < 0 || peer->broken) {
        disconnect(peer);
        try_again_later(peer, "the connection was lost");
    }
}

static void dial(uv_work_t *work)
{
    struct peer_link *peer = work->data;
    const struct link_options options = {.server = peer->path, .no_start = true};
    peer->dialled = link_open(&options, &peer->dial_error);
}

static void on_dialled(uv_work_t *work, int status)
{
    (void)status;
    struct peer_link *peer = work->data;
    peer->dialling = false;
    peer->link = peer->dialled;
    const int fd = peer->link ? link_descriptor(peer->link, &peer->dial_error) : -1;
    if (fd < 0 || peer->peers->stopped) {
        disconnect(peer);
        if (!peer->peers->stopped)
            try_again_later(peer, peer->dial_error.message);
        return;
    }
    free(peer->obstacle);
    peer->obstacle = NULL;
    peer->broken = false;
    peer->poll = mem_new(uv_poll_t);
    mem_check(uv_poll_init(peer->peers->loop, peer->poll, fd) == 0);
    peer->poll->data = peer;
    uv_poll_start(peer->poll, UV_READABLE, on_readable);
    schedule(peer, 0);
}

static void on_timer(uv_timer_t *timer)
{
    struct peer_link *peer = timer->data;
    if (peer->link) {
        list_each (&peer->offers, offer, struct remote_offer, link)
            if (!offer->request)
                send_offer(offer);
        link_flush(peer->link);
    } else if (!peer->dialling && !list_empty(&peer->offers)) {
        peer->dialling = uv_queue_work(peer->peers->loop, &peer->dial, dial, on_dialled) == 0;
    }
}

/* Users must not share a peer's token: it would let them into each other's channels there. */
static char *path_of(const struct config *config, uid_t owner, const char *name)
{
    char *folder =
        config->peers ? mem_text(config->peers) : mem_printf("%s/peers", config->state_dir);
    char *path = config->multi_user ? mem_printf("%s/%u/%s", folder, owner, name)
                                    : mem_printf("%s/%s", folder, name);
    free(folder);
    return path;
}

static struct peer_link *find_peer(struct peers *peers, uid_t owner, const char *name,
                                   struct error *error)
{
    if (!*name || name[0] == '.' || strchr(name, '/')) {
        error_format(error, ERROR_INVALID, "\"%s\" can't be the name of a peer", name);
        return NULL;
    }
    char *path = path_of(peers->config, owner, name);
    struct peer_link *peer = map_get(&peers->by_path, MAP_TEXT(path));
    if (!peer && access(path, F_OK) != 0) {
        error_format(error, ERROR_NOT_FOUND,
                     "there is no peer \"%s\": put the connection file from its `taskloom token "
                     "create` at %s",
                     name, path);
    } else if (!peer) {
        peer = mem_new(struct peer_link);
        peer->peers = peers;
        peer->path = mem_text(path);
        uv_timer_init(peers->loop, &peer->timer);
        peer->timer.data = peer->dial.data = peer;
        mem_check(map_put(&peers->by_path, MAP_TEXT(path), peer));
    }
    free(path);
    return peer;
}

struct remote_offer *peers_send(struct peers *peers, const struct remote_offer_options *options,
                                struct error *error)
{
    struct peer_link *peer = find_peer(peers, (uid_t)options->id.owner, options->peer, error);
    if (!peer)
        return NULL;
    struct remote_offer *offer = mem_new(struct remote_offer);
    offer->peer = peer;
    offer->options = *options;
    offer->options.value = value_retain(options->value);
    offer->channel = mem_text(options->channel);
    list_push_back(&peer->offers, &offer->link);
    schedule(peer, 0);
    return offer;
}

static void release_sender(const struct remote_offer *offer)
{
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    receipt.sender = sender_of(offer);
    const struct link_request request = {.verb = WIRE__STATE_VERB__VERB_PUSH_DONE,
                                         .message = &receipt,
                                         .callback = on_forgotten,
                                         .data = offer->peer};
    (void)link_send(offer->peer->link, &request, NULL);
}

void remote_offer_end(struct remote_offer *offer, bool recorded)
{
    struct peer_link *peer = offer->peer;
    offer->options.settled = NULL;
    if (peer->link)
        schedule(peer, 0);
    if (offer->request) {
        link_abandon(peer->link, offer->request);
        return;
    }
    if (recorded && peer->link && !peer->broken)
        release_sender(offer);
    remote_offer_destroy(offer);
}

const char *remote_offer_obstacle(const struct remote_offer *offer)
{
    return offer->peer->obstacle;
}

void peers_stop(struct peers *peers)
{
    peers->stopped = true;
    map_each (&peers->by_path, entry) {
        struct peer_link *peer = entry->value;
        disconnect(peer);
        uv_close((uv_handle_t *)&peer->timer, NULL);
    }
}

void peers_fini(struct peers *peers)
{
    map_each (&peers->by_path, entry) {
        struct peer_link *peer = entry->value;
        free(peer->obstacle);
        free(peer->path);
        free(peer);
    }
    map_fini(&peers->by_path);
}
