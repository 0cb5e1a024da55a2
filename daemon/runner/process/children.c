#include "runner/process/children.h"

#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"

int children_watch(void)
{
    sigset_t signals;
    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGCHLD);
    (void)sigaddset(&signals, SIGXFSZ);
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || sigprocmask(SIG_BLOCK, &signals, NULL) < 0)
        return -1;
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

void children_acknowledge(int signals)
{
    struct signalfd_siginfo pending[2];
    (void)!read(signals, pending, sizeof pending);
}

int wait_milliseconds(uint64_t deadline)
{
    if (deadline == UINT64_MAX)
        return -1;
    const uint64_t now = clock_now();
    const uint64_t left = deadline > now ? clock_milliseconds(deadline - now) : 0;
    return (int)MIN(left, INT_MAX);
}
