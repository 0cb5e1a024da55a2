#include "net/internal.h"

#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/units.h"
#include "proto/address.h"
#include "proto/taskloom.pb-c.h"
#include "proto/tls.h"

#include <fcntl.h>

enum {
    HIGH_WATER = 256 << 10, /* of unwritten replies: reading stops, and streams pause */
    LOW_WATER = 64 << 10,
    LARGE_FRAME = 256 << 10,
};

static void mark_pending(struct connection *connection)
{
    if (!list_linked(&connection->pending))
        list_push_back(&connection->server->pending, &connection->pending);
}

static void close_soon(struct connection *connection)
{
    connection->closing = true;
    mark_pending(connection);
}

/* Takes it off the list of unauthenticated connections, and out of their counts. Once only. */
static void forget_unauthenticated(struct connection *connection)
{
    struct server *server = connection->server;
    list_remove(&connection->link);
    server->counts.unauthenticated--;
    if (--map_find(&server->origins, MAP_TEXT(connection->origin))->number == 0)
        map_remove(&server->origins, MAP_TEXT(connection->origin));
}

void connection_authenticate(struct connection *connection)
{
    struct server *server = connection->server;
    if (connection->closing)
        return;
    forget_unauthenticated(connection);
    list_push_back(&server->authenticated, &connection->link);
    ++*(connection->stream.tls ? &server->counts.remote : &server->counts.local);
    connection->authenticated = true;
}

bool connection_send(struct connection *connection, struct frame_header frame, const void *message,
                     const int *descriptors, struct error *error)
{
    if (connection->closing)
        return true;
    if (!stream_send(&connection->stream, frame, message, descriptors, FRAME_MAX_BODY, error))
        return false;
    connection->congested |= stream_unwritten(&connection->stream) > HIGH_WATER ||
                             connection->stream.attached.count > FRAME_MAX_DESCRIPTORS;
    mark_pending(connection);
    return true;
}

void connection_send_error(struct connection *connection, struct frame_header frame,
                           const struct error *error)
{
    Wire__Error wire = WIRE__ERROR__INIT;
    wire.code = (Wire__ErrorCode)error->code;
    wire.message = (ProtobufCBinaryData){strlen(error->message), unconst(error->message)};
    frame.flags = FRAME_ERROR;
    frame.descriptors = 0;
    if (!connection_send(connection, frame, &wire, NULL, NULL))
        close_soon(connection);
}

void connection_refuse(struct connection *connection, const struct error *reason)
{
    if (connection->closing)
        return;
    log_debug("closing a connection from %s: %s", connection->origin, reason->message);
    connection->server->counts.refused++;
    connection_send_error(connection, (struct frame_header){0}, reason);
    close_soon(connection);
    if (!connection->authenticated)
        forget_unauthenticated(connection);
}

static bool check_header(struct connection *connection, struct frame_header frame,
                         struct error *error)
{
    const struct config *config = connection->server->config;
    if (frame.flags || !frame.id)
        return error_set(error, ERROR_PROTOCOL, "these bytes are not a Taskloom request");
    const uint64_t limit = connection->authenticated ? config->max_frame : config->max_hello;
    if (frame.length > limit)
        return error_set(error, ERROR_LIMIT, "a frame of %s is past the limit of %s (%s)",
                         units_size(frame.length).text, units_size(limit).text,
                         connection->authenticated ? "max-frame" : "max-hello");
    if (frame.length < LARGE_FRAME || connection->expected)
        return true;
    connection->expected = true;
    return connection->server->events->expect(connection->data, frame.length, error);
}

static bool takes_requests(const struct connection *connection)
{
    return !connection->held && !connection->congested && !connection->closing;
}

static bool deliver_frames(struct connection *connection, struct error *error)
{
    struct stream *stream = &connection->stream;
    struct frame_header frame;
    while (takes_requests(connection) && stream_header(stream, &frame)) {
        if (!check_header(connection, frame, error))
            return false;
        const uint8_t *body = stream_body(stream, frame);
        if (!body)
            break;
        int descriptors[FRAME_MAX_DESCRIPTORS];
        if (!stream_take_descriptors(stream, descriptors, frame.descriptors))
            return error_set(error, ERROR_PROTOCOL, "a frame counts descriptors that weren't sent");
        connection->expected = false;
        connection->server->events->frame(connection->data, frame, body, descriptors);
        stream_consume(stream, frame);
    }
    /* At most those of a frame that is ending and of one that has begun can be waiting. */
    if (stream->received.count > (connection->authenticated ? 2 * FRAME_MAX_DESCRIPTORS : 0))
        return error_set(error, ERROR_PROTOCOL, "descriptors were sent that no frame counts");
    return true;
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void destroy(struct connection *connection)
{
    struct server *server = connection->server;
    connection->closing = true;
    list_remove(&connection->polled);
    list_remove(&connection->paused);
    if (connection->authenticated) {
        list_remove(&connection->link);
        --*(connection->stream.tls ? &server->counts.remote : &server->counts.local);
    } else if (list_linked(&connection->link)) {
        forget_unauthenticated(connection);
    }
    server->events->closed(connection->data);
    list_remove(&connection->pending);
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    stream_fini(&connection->stream);
    reserve_leave(connection);
}

void connection_drop(struct connection *connection)
{
    connection->closing = true;
    connection_process(connection);
}

static enum stream_result note_read(struct connection *connection, enum stream_result result)
{
    connection->closing |= result == STREAM_CLOSED;
    if (result == STREAM_PROGRESS && connection->authenticated)
        pacing_note_read(connection);
    return result;
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    const struct tls *tls = connection->stream.tls;
    if (status < 0)
        connection->closing = true;
    else if (!takes_requests(connection))
        connection->closing |= (events & UV_DISCONNECT) != 0;
    else if (events != UV_WRITABLE || (tls && tls_read_needs_write(tls)))
        note_read(connection, stream_read(&connection->stream));
    connection_process(connection);
}

enum mailbox_result connection_poll(struct connection *connection)
{
    if (!takes_requests(connection) ||
        note_read(connection, stream_poll(&connection->stream)) == STREAM_BLOCKED)
        return MAILBOX_EMPTY;
    const uint64_t written = connection->stream.written;
    connection_process(connection);
    /* If that closed it, its memory lasts until the end of the loop's turn. */
    return !connection->closing && connection->stream.written != written ? MAILBOX_ANSWERED
                                                                         : MAILBOX_UNANSWERED;
}

void connection_watch(struct connection *connection)
{
    struct stream *stream = &connection->stream;
    int events = UV_DISCONNECT;
    if (takes_requests(connection) && !list_linked(&connection->paused))
        events |= UV_READABLE;
    if (stream_unwritten(stream) ||
        (takes_requests(connection) && stream->tls && tls_read_needs_write(stream->tls)))
        events |= UV_WRITABLE;
    if (events != (UV_READABLE | UV_DISCONNECT))
        list_remove(&connection->polled);
    /* A mailbox that nobody checks must be closed, and a request may have just been put in it. */
    if (!list_linked(&connection->polled) && stream_stop_polling(stream))
        mark_pending(connection);
    if (events != connection->watched)
        (void)uv_poll_start(&connection->poll, events, on_ready);
    connection->watched = events;
}

void connection_process(struct connection *connection)
{
    struct stream *stream = &connection->stream;
    struct error error;
    if (!deliver_frames(connection, &error))
        connection_refuse(connection, &error);
    list_remove(&connection->pending);
    if ((stream_unwritten(stream) && stream_write(stream) == STREAM_CLOSED) ||
        connection->closing) {
        destroy(connection);
        return;
    }
    if (connection->congested && stream_unwritten(stream) <= LOW_WATER &&
        stream->attached.count <= FRAME_MAX_DESCRIPTORS) {
        connection->congested = false;
        /* Its waiting requests get their turn before a stream can fill the queue again. */
        if (!deliver_frames(connection, &error))
            connection_refuse(connection, &error);
        connection->server->events->drained(connection->data);
    }
    connection_watch(connection);
}

/* An IPv6 host commonly has a whole /64 to itself, so that counts as one origin. */
static void name_origin(struct connection *connection, const struct sockaddr_storage *from)
{
    if (from->ss_family == AF_INET) {
        const struct sockaddr_in *four = (const struct sockaddr_in *)from;
        (void)inet_ntop(AF_INET, &four->sin_addr, connection->origin, sizeof connection->origin);
    } else if (from->ss_family == AF_INET6) {
        struct in6_addr six = ((const struct sockaddr_in6 *)from)->sin6_addr;
        if (!IN6_IS_ADDR_V4MAPPED(&six) && !IN6_IS_ADDR_LOOPBACK(&six))
            memset(six.s6_addr + sizeof six / 2, 0, sizeof six / 2);
        (void)inet_ntop(AF_INET6, &six, connection->origin, sizeof connection->origin);
    } else {
        (void)snprintf(connection->origin, sizeof connection->origin, "uid %u",
                       connection->credentials.uid);
    }
}

static bool secure(struct connection *connection, struct tls_context *tls)
{
    const int fd = connection->stream.fd;
    socklen_t size = sizeof connection->credentials;
    if (!tls)
        return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &connection->credentials, &size) == 0;
    address_tune_tcp(fd, connection->server->config->keepalive);
    connection->stream.tls = tls_create(tls, fd, NULL);
    return connection->stream.tls != NULL;
}

struct connection *connection_create(struct server *server, int fd, struct tls_context *tls,
                                     const struct sockaddr_storage *from)
{
    struct connection *connection = mem_new(struct connection);
    connection->server = server;
    connection->stream.fd = fd;
    if (!secure(connection, tls) || uv_poll_init(server->loop, &connection->poll, fd) != 0) {
        stream_fini(&connection->stream);
        free(connection);
        return NULL;
    }
    connection->poll.data = connection;
    connection->opened = uv_now(server->loop);
    name_origin(connection, from);
    list_push_back(&server->unauthenticated, &connection->link);
    server->counts.unauthenticated++;
    struct map_entry *origin = mem_must(map_insert(&server->origins, MAP_TEXT(connection->origin)));
    origin->number++;
    connection->data = server->events->opened(server->context, connection);
    connection_watch(connection);
    return connection;
}

void connection_allow_mailbox(struct connection *connection, uint32_t limit)
{
    connection->mailbox_limit = limit;
    connection->wants_mailbox = true;
}

void connection_offer_mailbox(struct connection *connection)
{
    if (!connection->wants_mailbox)
        return;
    connection->wants_mailbox = false;
    const struct frame_header frame = {.verb = WIRE__VERB__VERB_MAILBOX, .descriptors = 1};
    int fd = mailbox_create(&connection->stream.mailbox, connection->mailbox_limit,
                            connection->stream.written);
    if (fd >= 0)
        (void)connection_send(connection, frame, NULL, &fd, NULL);
    io_close(&fd);
}

void connection_hold(struct connection *connection, bool held)
{
    if (connection->held != held && !connection->closing)
        mark_pending(connection);
    connection->held = held;
}

bool connection_is_congested(const struct connection *connection)
{
    return connection->congested || connection->closing;
}

uint64_t connection_backlog(const struct connection *connection, uint64_t descriptor_bytes)
{
    return stream_unwritten(&connection->stream) +
           connection->stream.attached.count * descriptor_bytes;
}

const struct ucred *connection_credentials(const struct connection *connection)
{
    return connection->stream.tls ? NULL : &connection->credentials;
}

const char *connection_origin(const struct connection *connection)
{
    return connection->origin;
}

void connection_outlive(struct connection *connection)
{
    (void)fcntl(connection->stream.fd, F_DUPFD_CLOEXEC, 0);
}
