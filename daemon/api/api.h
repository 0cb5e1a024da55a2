/* The daemon's side of the protocol: who is on each connection, and which handler a request goes
 * to. Handlers see only api/request.h. Loop thread only. */
#ifndef TASKLOOM_API_API_H
#define TASKLOOM_API_API_H

#include "api/latency.h"
#include "api/request.h"
#include "net/server.h"

struct answers;
struct map;
struct tokens;

/* All of these outlive the api. */
struct api_options {
    uv_loop_t *loop;
    const struct config *config;
    const struct tokens *tokens;
    struct answers *answers;
    void (*deserted)(void *data); /* called when the last client has gone */
    void *data;
};

struct api *api_create(const struct api_options *options);

/* The store will never be written again: refuses with this cause whatever waits for that, now and
 * later, by closing the present connections. */
void api_refuse_changes(struct api *api, const struct error *cause);

/* True from the beginning of api_stop(). */
bool api_is_stopping(const struct api *api);

/* Closes every connection, which abandons its requests. Those may still be ended afterwards. */
void api_stop(struct api *api);

/* After api_stop(), once the loop has run dry. */
void api_destroy(struct api *api);

/* For its listeners and counts; NULL once stopped. */
struct server *api_server(const struct api *api);

/* Closes the connections that were opened with this token. */
void api_close_token(struct api *api, const char *id);

struct api_user {
    uid_t uid;
    uint32_t connections;
    uint64_t held_bytes; /* of their requests, arriving or unanswered, and unread replies */
    char name[];
};

/* A struct api_user for each user who has connected since the start, by uid. */
const struct map *api_users(const struct api *api);

/* NULL for a verb that has no handler. */
const struct latency *api_latency(const struct api *api, size_t verb);

/* Whether the asker's account is allowed to run commands and plugins on this daemon. */
bool request_may_run(const struct request *request, struct error *error);

/* Reads no later request of this connection until this one has ended. Once its handler has
 * returned, some may have been read already, and one of those may be keeping the order instead. */
void request_keep_order(struct request *request);

/* Keeps the asker's socket open until the daemon has exited, so that `taskloom stop` can wait for
 * that. */
void request_outlive_daemon(struct request *request);

#endif
