#include "net/internal.h"

#include "base/io.h"
#include "base/mem.h"
#include "base/shortage.h"
#include "base/slices.h"
#include "base/units.h"

#include <errno.h>

enum {
    ACCEPTS_IN_A_TURN = 8, /* each may cost a TLS handshake in the next */
    ACCEPT_PAUSE_MS = 20,
};

struct server_socket {
    struct server *server;
    struct list link;
    uv_poll_t poll;
    int fd;
    struct tls_context *tls;
};

/* Processes the pending connections before the loop waits. One that becomes pending meanwhile is
 * left for the loop's next turn, so that a fast stream can't keep the loop to itself. */
void server_process_pending(struct server *server)
{
    if (list_empty(&server->pending))
        return;
    struct list turn = {0};
    list_move_all(&turn, &server->pending);
    server->arrival = clock_now();
    while (!list_empty(&turn))
        connection_process(list_first(&turn, struct connection, pending));
    poller_extend(server, clock_now());
    if (!list_empty(&server->pending))
        poller_take_turn(server);
}

static void on_prepare(uv_prepare_t *prepare)
{
    server_process_pending(prepare->data);
}

static void on_hello_timer(uv_timer_t *timer)
{
    struct server *server = timer->data;
    const uint64_t timeout = clock_milliseconds(server->config->hello_timeout);
    list_each (&server->unauthenticated, connection, struct connection, link) {
        const uint64_t age = uv_now(server->loop) - connection->opened;
        if (age < timeout) {
            (void)uv_timer_start(timer, on_hello_timer, timeout - age, 0);
            return;
        }
        struct error error;
        error_format(&error, ERROR_TIMEOUT, "no hello came within %s (hello-timeout)",
                     units_duration(server->config->hello_timeout).text);
        connection_refuse(connection, &error);
    }
}

/* Makes room for a new connection. It closes the oldest unauthenticated one from the origin that
 * has the most of them, so that a flood from one address pushes out only its own connections. */
static void drop_one_unauthenticated(struct server *server)
{
    struct connection *chosen = NULL;
    uint64_t most = 0;
    list_each (&server->unauthenticated, connection, struct connection, link) {
        const uint64_t count = map_find(&server->origins, MAP_TEXT(connection->origin))->number;
        if (count > most) {
            most = count;
            chosen = connection;
        }
    }
    struct error error;
    error_format(&error, ERROR_UNAVAILABLE,
                 "too many connections are yet to say hello (max-unauthenticated)");
    if (chosen)
        connection_refuse(chosen, &error);
}

static void on_connection(uv_poll_t *poll, int status, int events);

static void on_accept_timer(uv_timer_t *timer)
{
    struct server *server = timer->data;
    list_each (&server->listeners, listener, struct server_socket, link)
        (void)uv_poll_start(&listener->poll, UV_READABLE, on_connection);
}

static void on_connection(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct server_socket *listener = poll->data;
    struct server *server = listener->server;
    for (int i = 0; i < ACCEPTS_IN_A_TURN; i++) {
        if (!reserve_accept(server, listener->fd, listener->tls)) {
            if (errno != EAGAIN && is_shortage(errno)) {
                (void)uv_poll_stop(poll);
                (void)uv_timer_start(&server->accept_timer, on_accept_timer, ACCEPT_PAUSE_MS, 0);
            }
            return;
        }
        server->counts.accepted++;
        if (server->counts.unauthenticated > server->config->max_unauthenticated)
            drop_one_unauthenticated(server);
        if (!uv_is_active((uv_handle_t *)&server->hello_timer))
            on_hello_timer(&server->hello_timer);
    }
}

struct server *server_create(uv_loop_t *loop, const struct config *config,
                             const struct server_events *events, void *context)
{
    struct server *server = mem_new(struct server);
    *server = (struct server){.loop = loop, .config = config, .events = events, .context = context};
    server->wakeup = &server->unused_wakeup;
    server->spare = -1;
    reserve_take_spare(server);
    slices_use_short(true);
    (void)uv_prepare_init(loop, &server->prepare);
    (void)uv_idle_init(loop, &server->poller);
    (void)uv_timer_init(loop, &server->hello_timer);
    (void)uv_timer_init(loop, &server->accept_timer);
    (void)uv_timer_init(loop, &server->pause_timer);
    server->pause_timer.data = server;
    server->prepare.data = server->poller.data = server;
    server->hello_timer.data = server->accept_timer.data = server;
    (void)uv_prepare_start(&server->prepare, on_prepare);
    return server;
}

void server_watch_wakeup(struct server *server, struct wakeup *wakeup)
{
    server->wakeup = wakeup;
}

void server_listen(struct server *server, int fd, struct tls_context *tls)
{
    struct server_socket *listener = mem_new(struct server_socket);
    *listener = (struct server_socket){.server = server, .fd = fd, .tls = tls};
    /* This also makes it non-blocking, which one from systemd is not. */
    mem_check(uv_poll_init(server->loop, &listener->poll, fd) == 0);
    listener->poll.data = listener;
    list_push_back(&server->listeners, &listener->link);
    (void)uv_poll_start(&listener->poll, UV_READABLE, on_connection);
}

static void on_listener_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct server *server = handle->data;
    if (--server->open_handles == 0)
        free(server);
}

void server_destroy(struct server *server)
{
    if (!server)
        return;
    list_each (&server->listeners, listener, struct server_socket, link) {
        uv_close((uv_handle_t *)&listener->poll, on_listener_closed);
        io_close(&listener->fd);
    }
    /* All are marked first, so that none hears of what closing another brings about. */
    struct list *const lists[] = {&server->unauthenticated, &server->authenticated};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_each (lists[i], connection, struct connection, link) {
            connection->closing = true;
            if (!list_linked(&connection->pending))
                list_push_back(&server->pending, &connection->pending);
        }
    while (!list_empty(&server->pending))
        connection_process(list_first(&server->pending, struct connection, pending));
    map_fini(&server->origins);
    io_close(&server->spare);
    wakeup_watch(server->wakeup, false);

    uv_handle_t *const handles[] = {(uv_handle_t *)&server->prepare, (uv_handle_t *)&server->poller,
                                    (uv_handle_t *)&server->hello_timer,
                                    (uv_handle_t *)&server->accept_timer,
                                    (uv_handle_t *)&server->pause_timer};
    server->open_handles = COUNT_OF(handles);
    for (size_t i = 0; i < COUNT_OF(handles); i++)
        uv_close(handles[i], on_handle_closed);
}

struct server_counts server_counts(const struct server *server)
{
    return server->counts;
}

uint64_t server_arrival(const struct server *server)
{
    return server->arrival;
}
