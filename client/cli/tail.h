/* A task's last lines of output, for people. */
#ifndef TASKLOOM_CLIENT_CLI_TAIL_H
#define TASKLOOM_CLIENT_CLI_TAIL_H

#include "cli/cli.h"

enum {
    TAIL_LINES = 10
}; /* of each stream */

/* Standard output's, then standard error's. They are safe, and last until console_forget(). */
struct tail {
    const char *lines[2 * TAIL_LINES];
    size_t count;
};

/* Gives what has come within `seconds`. */
struct tail tail_fetch(struct cli *cli, tl_job job, const char *task, double seconds);

#endif
