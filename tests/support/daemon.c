#include "support/daemon.h"

#include "base/macros.h"
#include "proto/address.h"
#include "support/suite.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_listening(const char *path)
{
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool connected = address_connect_path(fd, path);
    close(fd);
    return connected;
}

void test_daemon_start(struct test_daemon *daemon, const char *const *flags)
{
    if (!daemon->state[0]) {
        (void)snprintf(daemon->state, sizeof daemon->state, "%s", suite_directory());
        (void)snprintf(daemon->socket, sizeof daemon->socket, "%s/" ADDRESS_SOCKET_NAME,
                       daemon->state);
    }
    static const char program[] = TASKLOOM_BUILD_DIR "/bin/taskloomd";
    const char *argv[64] = {program, "--state-dir", daemon->state, "--log-level", "warning"};
    for (size_t i = 5; flags && *flags && i < COUNT_OF(argv) - 1; i++)
        argv[i] = *flags++;
    daemon->pid = fork();
    ck_assert_int_ge(daemon->pid, 0);
    if (daemon->pid == 0) {
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        execv(program, unconst((const void *)argv));
        _exit(127);
    }
    while (!is_listening(daemon->socket)) {
        assert_quietly(waitpid(daemon->pid, NULL, WNOHANG) == 0);
        (void)usleep(1000);
    }
}

void test_daemon_stop(struct test_daemon *daemon, int signal)
{
    int status = 0;
    ck_assert_int_eq(kill(daemon->pid, signal), 0);
    ck_assert_int_eq(waitpid(daemon->pid, &status, 0), daemon->pid);
    ck_assert(signal == SIGKILL || status == 0);
    daemon->pid = 0;
}
