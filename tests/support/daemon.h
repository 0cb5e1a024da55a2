/* A real taskloomd on a private socket, for suites in C. It dies with the test. */
#ifndef TASKLOOM_TESTS_SUPPORT_DAEMON_H
#define TASKLOOM_TESTS_SUPPORT_DAEMON_H

#include <sys/types.h>

struct test_daemon {
    pid_t pid;
    char state[64];
    char socket[96];
};

/* Starts it and waits until it listens. A zeroed `daemon` gets a new state directory, and a stopped
 * one keeps its own. `flags` ends with NULL, or is NULL. */
void test_daemon_start(struct test_daemon *daemon, const char *const *flags);

/* Signals it and waits. After any signal but SIGKILL, it must exit with 0. */
void test_daemon_stop(struct test_daemon *daemon, int signal);

#endif
