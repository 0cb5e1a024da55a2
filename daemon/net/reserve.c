/*
 * Lets clients in when descriptors have run short, so that an administrator can still look and
 * cancel.
 *
 * A connection whose descriptor lies beyond the clients' share (base/shortage.h) is in the reserve.
 * A few are allowed there, and they take turns: when another client knocks, one that has had its
 * turn is closed. Its client takes that as it takes a restart, and connects again when it has
 * something to wait for.
 */
#include "net/internal.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/shortage.h"

#include <fcntl.h>
#include <poll.h>

/* A turn ends after so many milliseconds of silence, or in any case after the longest. A client
 * that is dropped before its welcome gives up instead of coming back, so it gets longer. */
enum {
    SILENCE_MS = 100,
    SILENCE_BEFORE_WELCOME_MS = 1000,
    LONGEST_TURN_MS = 2000
};

void reserve_take_spare(struct server *server)
{
    if (server->spare < 0)
        server->spare = open("/dev/null", O_RDONLY | O_CLOEXEC);
}

/* If not, errno is EAGAIN. */
static bool is_readable(int fd)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    errno = EAGAIN;
    return poll(&watched, 1, 0) > 0;
}

static bool has_had_its_turn(const struct connection *connection)
{
    const uint64_t age = uv_now(connection->server->loop) - connection->opened;
    const uint64_t silence = clock_milliseconds(clock_now() - connection->arrival);
    const uint64_t allowed = connection->authenticated ? SILENCE_MS : SILENCE_BEFORE_WELCOME_MS;
    return age >= LONGEST_TURN_MS ||
           (MIN(age, silence) >= allowed && !is_readable(connection->stream.fd));
}

static bool end_a_turn(struct server *server)
{
    list_each (&server->reserve, connection, struct connection, reserve) {
        if (has_had_its_turn(connection)) {
            connection_drop(connection);
            return true;
        }
    }
    return false;
}

static bool has_ordinary_room(int listener, const struct descriptor_budget *budget)
{
    int lowest_free = fcntl(listener, F_DUPFD_CLOEXEC, 0);
    const bool room = lowest_free >= 0 && lowest_free < budget->clients_below;
    io_close(&lowest_free);
    return room;
}

static int accept_from(int listener, struct sockaddr_storage *from)
{
    socklen_t size = sizeof *from;
    return accept4(listener, (struct sockaddr *)from, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

static void enter(struct connection *connection, int cause)
{
    struct server *server = connection->server;
    const bool is_news = !server->shortage.code;
    error_format_system(&server->shortage, cause, "there is no room for more clients");
    if (is_news)
        log_warning("%s", server->shortage.message);
    list_push_back(&server->reserve, &connection->reserve);
    server->reserve_count++;
}

struct connection *reserve_accept(struct server *server, int listener, struct tls_context *tls)
{
    const struct descriptor_budget budget = descriptor_budget();
    if (server->reserve_count >= budget.reserve_clients && !has_ordinary_room(listener, &budget)) {
        if (!is_readable(listener))
            return NULL;
        if (!end_a_turn(server)) {
            errno = EMFILE;
            return NULL;
        }
    }
    struct sockaddr_storage from = {0};
    int fd = accept_from(listener, &from);
    int shortage = fd >= budget.clients_below ? EMFILE : 0;
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        shortage = errno;
        if (!is_readable(listener)) /* accept() fails so even with no client there */
            return NULL;
        if (server->spare < 0)
            (void)end_a_turn(server);
        io_close(&server->spare);
        fd = accept_from(listener, &from);
    }
    struct connection *connection = fd < 0 ? NULL : connection_create(server, fd, tls, &from);
    if (connection && shortage) {
        enter(connection, shortage);
    } else if (connection && !server->reserve_count) {
        server->shortage.code = ERROR_NONE;
        reserve_take_spare(server);
    }
    return connection;
}

void reserve_leave(struct connection *connection)
{
    connection->server->reserve_count -= list_linked(&connection->reserve);
    list_remove(&connection->reserve);
    reserve_take_spare(connection->server);
}

bool connection_is_in_reserve(const struct connection *connection)
{
    return list_linked(&connection->reserve);
}

const char *server_shortage(const struct server *server)
{
    return server->reserve_count ? server->shortage.message : NULL;
}
