/* Waiting for the daemon and for Ctrl-C at once. While a loop is open, the signals that would end
 * the program are read from a descriptor instead, so none can slip in before a sleep.
 */
#ifndef TASKLOOM_CLIENT_CLI_LOOP_H
#define TASKLOOM_CLIENT_CLI_LOOP_H

#include "cli/cli.h"

#include <signal.h>

struct cli_loop {
    struct cli *cli;
    int signals;
    int keyboard; /* a descriptor to watch too, or -1 */
    sigset_t previous;
    int interruption; /* the latest SIGINT or SIGTERM, or 0 */
};

enum wake {
    WAKE_OTHER,       /* a reply, the time, or a terminal that was resized or came back */
    WAKE_INTERRUPTED, /* SIGINT or SIGTERM */
    WAKE_KEYBOARD,
};

/* Connects too. Until it is closed, a write to a broken pipe fails instead of ending the program.
 */
bool loop_open(struct cli_loop *loop, struct cli *cli);
void loop_close(struct cli_loop *loop);

/* Sleeps until something happens, for `seconds` at most, and runs the replies' callbacks. */
enum wake loop_turn(struct cli_loop *loop, double seconds);

/* Waits for a reply. The first Ctrl-C abandons it, and the second ends the program. */
void loop_await(struct cli_loop *loop, tl_reply *reply);

/* Ends the program as the interruption would have, so that a calling shell stops too. */
_Noreturn void loop_die(struct cli_loop *loop);

#endif
