#include "net/doorbell.h"

#include "base/io.h"
#include "base/mem.h"

#include <errno.h>
#include <sys/eventfd.h>

void doorbell_ring(struct doorbell *bell)
{
    atomic_store(&bell->rung, true);
    if (!atomic_load(&bell->watched))
        (void)eventfd_write(bell->fd, 1);
}

bool doorbell_check(struct doorbell *bell)
{
    if (!atomic_load(&bell->rung) || !atomic_exchange(&bell->rung, false))
        return false;
    bell->answer(bell->data);
    return true;
}

void doorbell_watch(struct doorbell *bell, bool watched)
{
    atomic_store(&bell->watched, watched);
    if (!watched && atomic_load(&bell->rung))
        (void)eventfd_write(bell->fd, 1);
}

static void on_check(uv_check_t *check)
{
    doorbell_check(check->data);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    eventfd_t count = 0;
    (void)eventfd_read(((struct doorbell *)poll->data)->fd, &count);
}

bool doorbell_init(struct doorbell *bell, uv_loop_t *loop, void (*answer)(void *data), void *data,
                   struct error *error)
{
    const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return error_system(error, errno, "cannot make an eventfd");
    *bell = (struct doorbell){.fd = fd, .answer = answer, .data = data};
    mem_check(uv_poll_init(loop, &bell->poll, fd) == 0);
    (void)uv_check_init(loop, &bell->check);
    bell->poll.data = bell->check.data = bell;
    (void)uv_poll_start(&bell->poll, UV_READABLE, on_readable);
    (void)uv_check_start(&bell->check, on_check);
    return true;
}

void doorbell_close(struct doorbell *bell)
{
    uv_close((uv_handle_t *)&bell->poll, NULL);
    uv_close((uv_handle_t *)&bell->check, NULL);
}

void doorbell_fini(struct doorbell *bell)
{
    if (bell->answer)
        io_close(&bell->fd);
}
