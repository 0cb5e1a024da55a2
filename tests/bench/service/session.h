/* A daemon with default settings and the suite's plugin, and a client of the public library. */
#ifndef TASKLOOM_TESTS_BENCH_SERVICE_SESSION_H
#define TASKLOOM_TESTS_BENCH_SERVICE_SESSION_H

#include "base/io.h"
#include "base/mem.h"
#include "harness/bench.h"

#include <taskloom.h>

struct session {
    struct bench_daemon daemon;
    tl_client *client;
};

static inline tl_client *session_connect(const char *server)
{
    tl_error error;
    tl_client *client = tl_connect(server, TL_NO_START, &error);
    if (!client)
        bench_fail("%s", error.message);
    return client;
}

/* With `remote`, it listens on loopback too. */
static inline void session_start(struct session *session, bool remote)
{
    const char *const flags[] = {"--plugins",
                                 (TASKLOOM_BUILD_DIR "/lib/bench-service"),
                                 "--log-level",
                                 "warning",
                                 remote ? "--listen" : NULL,
                                 "127.0.0.1:0",
                                 NULL};
    *session = (struct session){0};
    bench_daemon_start(&session->daemon, flags);
    session->client = session_connect(session->daemon.socket);
}

static inline void session_stop(struct session *session)
{
    tl_disconnect(session->client);
    bench_stop(session->daemon.pid);
}

/* Waits for a reply, which must be a success. */
static inline tl_reply *succeeded(tl_reply *reply)
{
    if (tl_result(reply) != TL_OK)
        bench_fail("%s", tl_message(reply));
    return reply;
}

/* The path of a new connection file, for a remote client; free it. */
static inline char *session_server_file(const struct session *session)
{
    tl_reply *reply = succeeded(tl_query(session->client, "token_create", NULL));
    char *path = mem_printf("%s/server.json", bench_directory());
    struct error error;
    if (!io_replace_file(path, tl_json(reply), strlen(tl_json(reply)), 0600, &error))
        bench_fail("%s", error.message);
    tl_release(reply);
    return path;
}

#endif
