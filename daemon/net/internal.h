/* What server.c, connection.c and poller.c share. */
#ifndef TASKLOOM_NET_INTERNAL_H
#define TASKLOOM_NET_INTERNAL_H

#include "base/list.h"
#include "base/map.h"
#include "net/doorbell.h"
#include "net/server.h"
#include "proto/polling.h"
#include "proto/stream.h"

#include <arpa/inet.h>

struct server {
    uv_loop_t *loop;
    const struct config *config;
    const struct server_events *events;
    void *context;

    struct list listeners;
    struct list strangers; /* connections before authentication, oldest first */
    struct list members;   /* the others */
    struct list unsettled; /* those with something to do before the loop next sleeps */
    struct map origins;    /* the number of strangers from each */
    struct server_counts counts;

    uv_prepare_t settler;
    uv_idle_t poller; /* while it is active, the loop doesn't sleep */
    uv_timer_t hello_timer;
    uv_timer_t accept_timer;
    int open_handles;

    struct polling polling;
    bool is_polling;
    uint64_t arrival;
    struct doorbell *bell;
    struct doorbell silent_bell; /* for a server that was given none */
    struct connection *latest;   /* from which bytes last came, `streak` times running */
    uint32_t streak;
    struct connection *favourite; /* read directly, and not through epoll */
};

struct connection {
    struct server *server;
    struct stream stream;
    uv_poll_t poll;
    int watched;
    void *data;

    struct list link;
    struct list unsettled;
    struct ucred credentials;
    char origin[INET6_ADDRSTRLEN];
    uint64_t opened; /* by the loop's clock */

    bool authenticated;
    bool wants_mailbox;
    bool held;
    bool congested;
    bool expected; /* the frame that is arriving has been announced */
    bool closing;
};

/* Takes over `fd`. NULL if it had to be closed. */
struct connection *connection_create(struct server *server, int fd, struct tls_context *tls,
                                     const struct sockaddr_storage *from);

/* Writes, resumes or closes, as the connection's state asks. */
void connection_settle(struct connection *connection);

/* Asks epoll for the events that the connection's state calls for. */
void connection_watch(struct connection *connection);

void connection_offer_mailbox(struct connection *connection);

enum favour {
    FAVOUR_QUIET,
    FAVOUR_ANSWERED,
    FAVOUR_DEFERRED
};

/* Reads the favourite once, and serves what came. It may be gone afterwards. */
enum favour connection_poll(struct connection *connection);

/* Bytes have come or gone, so more are likely soon. */
void poller_note_arrival(struct server *server, struct connection *connection);
void poller_extend(struct server *server, uint64_t now);

/* Makes the loop go round once more without sleeping. */
void poller_take_turn(struct server *server);
void poller_use_short_slices(bool wanted);
void poller_drop_favourite(struct server *server);

#endif
