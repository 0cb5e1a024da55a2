/* A job's progress on the terminal's status line, and the daemon's notices about it. */
#ifndef TASKLOOM_CLIENT_CLI_PROGRESS_H
#define TASKLOOM_CLIENT_CLI_PROGRESS_H

#include "base/map.h"
#include "cli/cli.h"

struct progress_bar {
    struct cli *cli;
    uint64_t next_drawing; /* on the monotonic clock, as are the other times */
    uint64_t began;        /* when the job began */
    tl_state state;
    tl_counts tasks;
    /* The first update, from which the rate is measured. */
    uint64_t first_time;
    uint64_t first_ended;
    struct buffer running;
    struct map notices; /* that have been shown */
};

void progress_init(struct progress_bar *progress, struct cli *cli);
void progress_fini(struct progress_bar *progress);

/* A tl_callback for tl_watch(), whose context is the progress. */
void progress_update(tl_reply *reply, void *context);

/* Draws it if that is due, and returns the seconds until it is next due, or TL_FOREVER. */
double progress_draw(struct progress_bar *progress);

#endif
