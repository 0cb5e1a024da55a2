/* What the daemon tells systemd: readiness, a status line, and that its loop is alive. Without
 * systemd none of it does anything, and no timer runs. Loop thread only. */
#ifndef TASKLOOM_SERVICE_SUPERVISOR_H
#define TASKLOOM_SERVICE_SUPERVISOR_H

#include "base/buffer.h"

#include <uv.h>

/* A zeroed one has not been started. */
struct supervisor {
    uv_timer_t timer;
    void (*describe)(void *data, struct buffer *line);
    void *data;
};

/* Says that the daemon is ready. */
void supervisor_start(struct supervisor *supervisor, uv_loop_t *loop,
                      void (*describe)(void *data, struct buffer *line), void *data);
void supervisor_stop(struct supervisor *supervisor);

/* Sends the status line now, without waiting for the timer. */
void supervisor_refresh(const struct supervisor *supervisor);

/* Sends a state of sd_notify(3). */
void supervisor_announce(const char *state);

#endif
