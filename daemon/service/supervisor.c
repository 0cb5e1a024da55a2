#include "service/supervisor.h"

#include "base/macros.h"

#include <systemd/sd-daemon.h>

enum {
    REFRESH_MS = 10000
};

static int notify(const struct supervisor *supervisor, const char *state)
{
    struct buffer line = {0};
    supervisor->describe(supervisor->data, &line);
    const int result = sd_notifyf(0, "%s\nSTATUS=%s", state, buffer_text(&line));
    buffer_fini(&line);
    return result;
}

void supervisor_refresh(const struct supervisor *supervisor)
{
    if (supervisor->timer.data)
        (void)notify(supervisor, "WATCHDOG=1");
}

static void on_timer(uv_timer_t *timer)
{
    supervisor_refresh(timer->data);
}

void supervisor_start(struct supervisor *supervisor, uv_loop_t *loop,
                      void (*describe)(void *data, struct buffer *line), void *data)
{
    *supervisor = (struct supervisor){.describe = describe, .data = data};
    if (notify(supervisor, "READY=1") <= 0)
        return;
    uint64_t microseconds = 0;
    uint64_t period = REFRESH_MS;
    if (sd_watchdog_enabled(0, &microseconds) > 0)
        period = MIN(period, MAX(microseconds / 1000 / 3, 1));
    (void)uv_timer_init(loop, &supervisor->timer);
    supervisor->timer.data = supervisor;
    (void)uv_timer_start(&supervisor->timer, on_timer, period, period);
}

void supervisor_stop(struct supervisor *supervisor)
{
    if (supervisor->timer.data)
        uv_close((uv_handle_t *)&supervisor->timer, NULL);
}

void supervisor_announce(const char *state)
{
    (void)sd_notify(0, state);
}
