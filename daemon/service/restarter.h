/* A detached daemon has no systemd to start it again after a crash, so its parent does that: a
 * process that only waits for it. */
#ifndef TASKLOOM_SERVICE_RESTARTER_H
#define TASKLOOM_SERVICE_RESTARTER_H

#include "config/config.h"

/* In memory that the parent and the daemon share. */
struct restarter {
    bool wanted;       /* set by the daemon once it serves, and cleared when it is told to stop */
    unsigned restarts; /* in a row; 0 in the first daemon */
};

/* Forks, and returns in each daemon that it starts, but never in the parent. `*report` is the pipe
 * of process_detach(), which only the first daemon gets. NULL on failure. */
struct restarter *restarter_start(const struct config *config, int *report, struct error *error);

#endif
