/* What server.c and connection.c share. */
#ifndef TASKLOOM_NET_INTERNAL_H
#define TASKLOOM_NET_INTERNAL_H

#include "base/list.h"
#include "base/map.h"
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

/* Bytes have come or gone, so more are likely soon. */
void server_note_traffic(struct server *server, bool arrived);

#endif
