/* Keeps the loop awake for a moment after traffic.
 *
 * A client that sends request after request becomes the favourite: its socket leaves the epoll set
 * and is read directly, or through a mailbox with no system call at all. Anyone else's traffic ends
 * that, and the loop still takes a whole turn every few requests. */
#include "net/internal.h"

#include <sys/syscall.h>
#include <unistd.h>

enum {
    STREAK_FOR_FAVOUR = 4,
    DIRECT_TURN = 30 * MICROSECOND, /* the most that timers and other sockets are kept waiting */
};

/* With short time slices, and no greater share, a sleeping loop wakes ahead of busy commands. A
 * polling one must have the usual ones, or its yields don't reach the thread that it waits for.
 * Linux before 6.12 ignores this. */
void poller_use_short_slices(bool wanted)
{
    /* sched_setattr(2) has no wrapper, and its header clashes with the C library's. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {0};
    enum {
        RESET_ON_FORK = 1
    };
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    /* Later threads shouldn't inherit the slice, but the flag would also undo a raised priority. */
    attributes.flags |= attributes.nice < 0 ? 0 : RESET_ON_FORK;
    attributes.runtime = wanted ? 100 * MICROSECOND : 0;
    (void)syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void set_polling(struct server *server, bool polling)
{
    if (server->is_polling != polling)
        poller_use_short_slices(!polling);
    server->is_polling = polling;
}

void poller_drop_favourite(struct server *server)
{
    struct connection *favourite = server->favourite;
    server->favourite = NULL;
    server->streak = 0;
    if (favourite && !favourite->closing)
        connection_watch(favourite);
}

static void stop_polling(struct server *server)
{
    set_polling(server, false);
    poller_drop_favourite(server);
    doorbell_watch(server->bell, false);
    (void)uv_idle_stop(&server->poller);
}

/* Returning gives the loop a turn, which also sends what has been queued. */
static void on_poll(uv_idle_t *poller)
{
    struct server *server = poller->data;
    const uint64_t turn_ends = clock_now() + DIRECT_TURN;
    while (!doorbell_check(server->bell) && list_empty(&server->unsettled)) {
        const enum favour result =
            server->favourite ? connection_poll(server->favourite) : FAVOUR_QUIET;
        if (!server->is_polling ||
            (result == FAVOUR_QUIET && !polling_continue(&server->polling))) {
            stop_polling(server);
            return;
        }
        if (!server->favourite || result == FAVOUR_DEFERRED || server->polling.now >= turn_ends)
            return;
    }
}

void poller_take_turn(struct server *server)
{
    if (!uv_is_active((uv_handle_t *)&server->poller)) {
        (void)uv_idle_start(&server->poller, on_poll);
        doorbell_watch(server->bell, true);
    }
}

void poller_extend(struct server *server, uint64_t now)
{
    set_polling(server, polling_begin(&server->polling, now, server->config->spin));
    if (server->is_polling)
        poller_take_turn(server);
}

void poller_note_arrival(struct server *server, struct connection *connection)
{
    server->arrival = clock_now();
    if (server->is_polling)
        polling_paid(&server->polling);
    if (server->latest != connection)
        poller_drop_favourite(server);
    server->latest = connection;
    if (server->is_polling && !server->favourite && ++server->streak >= STREAK_FOR_FAVOUR) {
        server->favourite = connection;
        connection_offer_mailbox(connection);
    }
    poller_extend(server, server->arrival);
}
