/* What the daemon is doing, for `status`, the metrics and systemd. It reads counters only, so its
 * cost doesn't grow with the work in hand. Loop thread only. */
#ifndef TASKLOOM_SERVICE_STATUS_H
#define TASKLOOM_SERVICE_STATUS_H

#include "api/request.h"
#include "base/buffer.h"
#include "proto/admin.pb-c.h"

struct daemon;

/* Two earlier readings of the workers' clocks, from which their load is worked out. They are taken
 * when someone asks, so that an idle daemon needs no timer. A zeroed one is ready. */
struct status_load {
    struct status_reading {
        uint64_t time;
        uint64_t *cpu_ns; /* by worker */
    } older, newer;
};

void status_load_fini(struct status_load *load);

/* Has the users whom `peer` may see; with NULL, none. */
Wire__Status *status_collect(struct daemon *daemon, const struct peer *peer, struct arena *arena);

/* A summary in one line. */
void status_line(struct daemon *daemon, struct buffer *line);

#endif
