#include "cli/loop.h"

#include "base/io.h"
#include "base/macros.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

bool loop_open(struct cli_loop *loop, struct cli *cli)
{
    static const int caught[] = {SIGINT, SIGTERM, SIGPIPE, SIGWINCH, SIGCONT};
    *loop = (struct cli_loop){.cli = cli, .signals = -1, .keyboard = -1};
    if (!cli_connect(cli))
        return false;
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(caught); i++)
        sigaddset(&set, caught[i]);
    if (tl_descriptor(cli->client) >= 0)
        loop->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    if (loop->signals < 0)
        return cli_fail(cli, TL_IO, "can't wait for the daemon: %s", strerror(errno));
    sigprocmask(SIG_BLOCK, &set, &loop->previous);
    return true;
}

/* Says whether one of them was an interruption. */
static bool take_signals(struct cli_loop *loop)
{
    bool interrupted = false;
    struct signalfd_siginfo signal;
    while (read(loop->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGINT || signal.ssi_signo == SIGTERM) {
            loop->interruption = (int)signal.ssi_signo;
            interrupted = true;
        }
    }
    return interrupted;
}

void loop_close(struct cli_loop *loop)
{
    if (loop->signals < 0)
        return;
    console_status(&loop->cli->console, NULL);
    take_signals(loop);
    io_close(&loop->signals);
    sigprocmask(SIG_SETMASK, &loop->previous, NULL);
}

enum wake loop_turn(struct cli_loop *loop, double seconds)
{
    tl_client *client = loop->cli->client;
    const bool was_busy = tl_poll(client, 0);
    struct pollfd watched[] = {{.fd = loop->signals, .events = POLLIN},
                               {.fd = loop->keyboard, .events = POLLIN},
                               {.fd = tl_descriptor(client), .events = POLLIN}};
    const int milliseconds = seconds < 0 ? -1 : (int)MIN(seconds * 1000 + 1, INT_MAX);
    if (poll(watched, COUNT_OF(watched), was_busy ? 0 : milliseconds) <= 0)
        return WAKE_OTHER;
    if (watched[0].revents && take_signals(loop))
        return WAKE_INTERRUPTED;
    return watched[1].revents ? WAKE_KEYBOARD : WAKE_OTHER;
}

void loop_await(struct cli_loop *loop, tl_reply *reply)
{
    for (unsigned interruptions = 0; !tl_done(reply);) {
        if (loop_turn(loop, TL_FOREVER) != WAKE_INTERRUPTED)
            continue;
        if (++interruptions > 1)
            loop_die(loop);
        tl_abandon(reply);
    }
}

void loop_die(struct cli_loop *loop)
{
    loop_close(loop);
    console_flush(&loop->cli->console);
    (void)raise(loop->interruption);
    _exit(128 + loop->interruption);
}
