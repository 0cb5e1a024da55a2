/* For suites that drive libtaskloom against a real daemon. */
#ifndef TASKLOOM_TESTS_SUPPORT_LIBRARY_H
#define TASKLOOM_TESTS_SUPPORT_LIBRARY_H

#include "support/daemon.h"
#include "support/suite.h"
#include "taskloom.h"

#include <signal.h>
#include <unistd.h>

/* Starts the daemon as test_daemon_start() does, works in its directory, and connects. */
static inline tl_client *library_start(struct test_daemon *daemon, const char *const *flags)
{
    tl_error error;
    test_daemon_start(daemon, flags);
    ck_assert_int_eq(chdir(daemon->state), 0);
    tl_client *client = tl_connect(daemon->socket, 0, &error);
    ck_assert_msg(client, "%s", error.message);
    return client;
}

static inline void library_stop(struct test_daemon *daemon, tl_client *client)
{
    tl_disconnect(client);
    test_daemon_stop(daemon, SIGTERM);
}

#define assert_reply(reply, status, part) \
    do { \
        tl_reply *checked_reply = (reply); \
        const tl_status outcome = tl_result(checked_reply); \
        ck_assert_msg(outcome == (status) && strstr(tl_message(checked_reply), part), \
                      "%s gave %d, \"%s\"", #reply, outcome, tl_message(checked_reply)); \
    } while (0)

#define assert_ok(reply) assert_reply(reply, TL_OK, "")

#endif
