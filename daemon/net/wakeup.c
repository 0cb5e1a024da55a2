#include "net/wakeup.h"

#include "base/io.h"
#include "base/mem.h"

#include <errno.h>
#include <sys/eventfd.h>

void wakeup_signal(struct wakeup *wakeup)
{
    atomic_store(&wakeup->signalled, true);
    if (!atomic_load(&wakeup->watched))
        (void)eventfd_write(wakeup->fd, 1);
}

bool wakeup_check(struct wakeup *wakeup)
{
    if (!atomic_load(&wakeup->signalled) || !atomic_exchange(&wakeup->signalled, false))
        return false;
    wakeup->callback(wakeup->data);
    return true;
}

void wakeup_watch(struct wakeup *wakeup, bool watched)
{
    atomic_store(&wakeup->watched, watched);
    if (!watched && atomic_load(&wakeup->signalled))
        (void)eventfd_write(wakeup->fd, 1);
}

static void on_check(uv_check_t *check)
{
    wakeup_check(check->data);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    eventfd_t count = 0;
    (void)eventfd_read(((struct wakeup *)poll->data)->fd, &count);
}

bool wakeup_init(struct wakeup *wakeup, uv_loop_t *loop, void (*callback)(void *data), void *data,
                 struct error *error)
{
    const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return error_system(error, errno, "cannot make an eventfd");
    *wakeup = (struct wakeup){.fd = fd, .callback = callback, .data = data};
    mem_check(uv_poll_init(loop, &wakeup->poll, fd) == 0);
    (void)uv_check_init(loop, &wakeup->check);
    wakeup->poll.data = wakeup->check.data = wakeup;
    (void)uv_poll_start(&wakeup->poll, UV_READABLE, on_readable);
    (void)uv_check_start(&wakeup->check, on_check);
    return true;
}

void wakeup_close(struct wakeup *wakeup)
{
    uv_close((uv_handle_t *)&wakeup->poll, NULL);
    uv_close((uv_handle_t *)&wakeup->check, NULL);
}

void wakeup_fini(struct wakeup *wakeup)
{
    if (wakeup->callback)
        io_close(&wakeup->fd);
}
