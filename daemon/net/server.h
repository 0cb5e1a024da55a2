/* Connections: accepting them, cutting their bytes into frames, and writing replies in batches.
 *
 * It knows nothing of verbs or users. It bounds what a peer may cost: before authentication by
 * size, time and number, and afterwards by not reading while the peer's replies pile up. After any
 * traffic the loop polls briefly instead of sleeping.
 *
 * Loop thread only. No callback fires from inside a call, server_destroy() aside. */
#ifndef TASKLOOM_NET_SERVER_H
#define TASKLOOM_NET_SERVER_H

#include "config/config.h"
#include "proto/frame.h"

#include <sys/socket.h>
#include <uv.h>

struct connection;
struct pool;
struct wakeup;
struct server;
struct tls_context;

struct server_events {
    /* Returns the `data` of the other events. */
    void *(*opened)(void *context, struct connection *connection);
    /* A frame has begun to arrive, and its body is large. False closes the connection. */
    bool (*expect)(void *data, size_t length, struct error *error);
    /* `body` lasts for the call. The descriptors become the callee's. */
    void (*frame)(void *data, struct frame_header frame, const uint8_t *body,
                  const int *descriptors);
    /* A connection that was congested no longer is. */
    void (*drained)(void *data);
    /* The last event, after which the connection is gone. */
    void (*closed)(void *data);
};

struct server_counts {
    uint32_t local, remote, unauthenticated;
    uint64_t accepted, refused;
};

struct server *server_create(uv_loop_t *loop, const struct config *config,
                             const struct server_events *events, void *context);

/* Watches `wakeup` whenever it polls. Call it before there is any traffic. */
void server_watch_wakeup(struct server *server, struct wakeup *wakeup);

/* Mailboxes that belong to no connection. */
struct server_mailboxes {
    bool (*check)(void *data); /* serves each once; true if any had something */
    void (*close)(void *data); /* polling has ended */
    void *data;
};

/* Checks them too whenever it polls. */
void server_watch_mailboxes(struct server *server, struct server_mailboxes mailboxes);
/* Something has come from their side, so more may soon. */
void server_note_traffic(struct server *server);

/* Takes over a listening socket. A TCP one needs `tls`, which must outlast the server. */
void server_listen(struct server *server, int fd, struct tls_context *tls);

/* Runs the loop until server_stop(). During a stream of short calls this thread runs their kernels
 * itself, as the guest of `pool` (pool/guest.h). If one turns out long, another thread is the loop
 * thread meanwhile (net/standby.h), and this returns only after that kernel has. */
void server_run(struct server *server, struct pool *pool);
void server_stop(struct server *server);

/* Closes everything. The loop must run on for the memory to be freed. */
void server_destroy(struct server *server);

struct server_counts server_counts(const struct server *server);

/* Names the limit if clients are taking turns for lack of descriptors, and is otherwise NULL. */
const char *server_shortage(const struct server *server);

/* The clock when the frames now being handled arrived. */
uint64_t server_arrival(const struct server *server);

/* The credentials of a local peer, or NULL for a remote one. */
const struct ucred *connection_credentials(const struct connection *connection);

/* Whether it came when descriptors had run short. It is then closed once it has had its turn and
 * another client wants one: see reserve.c. */
bool connection_is_in_reserve(const struct connection *connection);

/* For the log: an IP address, or "uid N". */
const char *connection_origin(const struct connection *connection);

/* Lifts the limits that hold until a peer has said who it is. */
void connection_authenticate(struct connection *connection);

/* The peer is local, and may be offered a mailbox of up to `limit` bytes if it turns out to be
 * busy. */
void connection_allow_mailbox(struct connection *connection, uint32_t limit);

/* While held, no frames are delivered. A peer that leaves is still noticed. */
void connection_hold(struct connection *connection, bool held);

/* Queues a frame, with duplicates of `frame.descriptors` descriptors. */
bool connection_send(struct connection *connection, struct frame_header frame, const void *message,
                     const int *descriptors, struct error *error);
void connection_send_error(struct connection *connection, struct frame_header frame,
                           const struct error *error);
bool connection_is_congested(const struct connection *connection);
/* The bytes that wait to be written, with each descriptor counted as so many more. */
uint64_t connection_backlog(const struct connection *connection, uint64_t descriptor_bytes);

/* Delivers nothing more, tells the peer why if it will listen, and closes soon. */
void connection_refuse(struct connection *connection, const struct error *reason);

/* Keeps the peer from seeing the end of this connection until the process exits. */
void connection_outlive(struct connection *connection);

#endif
