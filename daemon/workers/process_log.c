/* What a worker process prints, on its way to the daemon's log. */
#include "workers/internal.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    LOG_LINE_SIZE = 2048,
    LOG_LINES_A_SECOND = 1000
};

static void log_line(struct worker *worker)
{
    const uint64_t second = clock_now() / SECOND;
    worker->log_lines = second == worker->log_second ? worker->log_lines + 1 : 1;
    worker->log_second = second;
    if (worker->log_lines <= LOG_LINES_A_SECOND)
        log_info("plugins of user %u: %s", worker->set.owner, buffer_text(&worker->log_line));
    else if (worker->log_lines == LOG_LINES_A_SECOND + 1)
        log_warning("plugins of user %u: the rest of this second's lines are dropped",
                    worker->set.owner);
    buffer_clear(&worker->log_line);
}

static bool read_log(struct worker *worker)
{
    char bytes[4096];
    const ssize_t count = read(worker->log, bytes, sizeof bytes);
    for (ssize_t i = 0; i < count; i++) {
        if (bytes[i] != '\n')
            buffer_append(&worker->log_line, &bytes[i], 1);
        if (bytes[i] == '\n' || worker->log_line.size == LOG_LINE_SIZE)
            log_line(worker);
    }
    if (count == 0)
        (void)uv_poll_stop(&worker->log_poll);
    return count > 0;
}

void worker_drain_log(struct worker *worker)
{
    for (int i = 0; i < WORKER_DRAIN_READS && read_log(worker); i++)
        continue;
}

void worker_end_log(struct worker *worker)
{
    if (worker->log_line.size)
        log_line(worker);
}

static void on_log(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    read_log(poll->data);
}

void worker_watch_log(struct worker *worker)
{
    (void)uv_poll_start(&worker->log_poll, UV_READABLE, on_log);
}
