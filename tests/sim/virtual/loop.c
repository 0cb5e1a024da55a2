#include "virtual/loop.h"

#include <uv.h>

#include "base/macros.h"
#include "engine/timers.h"
#include "virtual/fiber.h"
#include "world.h"

/* What stands behind a timer or an idle handle, which points to it from its reserved space. */
struct virtual_handle {
    struct event event;
    uv_handle_t *handle;
    uv_timer_cb on_timer;
    uv_idle_cb on_idle;
    uv_async_cb on_async;
    uv_close_cb on_close;
    uint64_t repeat;
};

struct virtual_work {
    struct event event;
    uv_work_t *request;
    uv_work_cb work;
    uv_after_work_cb after;
};

static size_t open_handles;

uint64_t loop_turn_time(void)
{
    return pick_time(MICROSECOND, 8 * MICROSECOND);
}

void loop_finish(void)
{
    do
        fibers_poll();
    while (world_step_daemon());
    require(open_handles == 0, "the daemon left %zu handles open", open_handles);
}

static struct virtual_handle *behind(const void *handle)
{
    return ((const uv_handle_t *)handle)->u.reserved[0];
}

static int open_handle(uv_loop_t *loop, uv_handle_t *handle)
{
    struct virtual_handle *self = world_new(struct virtual_handle);
    self->handle = handle;
    handle->loop = loop;
    handle->u.reserved[0] = self;
    open_handles++;
    return 0;
}

static void on_closed(struct event *event)
{
    const struct virtual_handle *self = container_of(event, struct virtual_handle, event);
    open_handles--;
    if (self->on_close)
        self->on_close(self->handle);
}

int uv_is_closing(const uv_handle_t *handle)
{
    return behind(handle)->event.fire == on_closed;
}

void uv_close(uv_handle_t *handle, uv_close_cb close_cb)
{
    require(!uv_is_closing(handle), "a handle was closed twice");
    behind(handle)->on_close = close_cb;
    event_schedule(&behind(handle)->event, IN_DAEMON, loop_turn_time(), on_closed);
}

int uv_is_active(const uv_handle_t *handle)
{
    return !uv_is_closing(handle) && event_is_pending(&behind(handle)->event);
}

static int stop_handle(const uv_handle_t *handle)
{
    if (!uv_is_closing(handle))
        event_cancel(&behind(handle)->event);
    return 0;
}

/* ---- Timers ---- */

int uv_timer_init(uv_loop_t *loop, uv_timer_t *handle)
{
    return open_handle(loop, (uv_handle_t *)handle);
}

static void on_timer(struct event *event)
{
    const struct virtual_handle *self = container_of(event, struct virtual_handle, event);
    if (self->repeat)
        event_schedule(event, IN_DAEMON, self->repeat * MILLISECOND, on_timer);
    self->on_timer((uv_timer_t *)self->handle);
}

int uv_timer_start(uv_timer_t *handle, uv_timer_cb cb, uint64_t timeout, uint64_t repeat)
{
    if (uv_is_closing((uv_handle_t *)handle))
        return UV_EINVAL;
    struct virtual_handle *self = behind(handle);
    self->on_timer = cb;
    self->repeat = repeat;
    event_schedule(&self->event, IN_DAEMON, timeout * MILLISECOND + loop_turn_time(), on_timer);
    return 0;
}

int uv_timer_stop(uv_timer_t *handle)
{
    return stop_handle((uv_handle_t *)handle);
}

/* ---- Idle handles, which fire in every turn until they are stopped ---- */

int uv_idle_init(uv_loop_t *loop, uv_idle_t *idle)
{
    return open_handle(loop, (uv_handle_t *)idle);
}

static void on_idle(struct event *event)
{
    const struct virtual_handle *self = container_of(event, struct virtual_handle, event);
    event_schedule(event, IN_DAEMON, loop_turn_time(), on_idle);
    self->on_idle((uv_idle_t *)self->handle);
}

int uv_idle_start(uv_idle_t *idle, uv_idle_cb cb)
{
    require(!uv_is_closing((uv_handle_t *)idle), "an idle handle was started after it was closed");
    struct virtual_handle *self = behind(idle);
    self->on_idle = cb;
    if (!event_is_pending(&self->event))
        event_schedule(&self->event, IN_DAEMON, loop_turn_time(), on_idle);
    return 0;
}

int uv_idle_stop(uv_idle_t *idle)
{
    return stop_handle((uv_handle_t *)idle);
}

/* ---- Async handles ---- */

int uv_async_init(uv_loop_t *loop, uv_async_t *async, uv_async_cb async_cb)
{
    open_handle(loop, (uv_handle_t *)async);
    behind(async)->on_async = async_cb;
    return 0;
}

static void on_async(struct event *event)
{
    const struct virtual_handle *self = container_of(event, struct virtual_handle, event);
    self->on_async((uv_async_t *)self->handle);
}

int uv_async_send(uv_async_t *async)
{
    if (!event_is_pending(&behind(async)->event))
        event_schedule(&behind(async)->event, IN_DAEMON, loop_turn_time(), on_async);
    return 0;
}

/* ---- The work queue ---- */

static void after_work(struct event *event)
{
    const struct virtual_work *self = container_of(event, struct virtual_work, event);
    if (self->after)
        self->after(self->request, 0);
}

static void do_work(struct event *event)
{
    const struct virtual_work *self = container_of(event, struct virtual_work, event);
    self->work(self->request);
    event_schedule(event, IN_DAEMON, loop_turn_time(), after_work);
}

int uv_queue_work(uv_loop_t *loop, uv_work_t *req, uv_work_cb work_cb,
                  uv_after_work_cb after_work_cb)
{
    struct virtual_work *self = world_new(struct virtual_work);
    *self = (struct virtual_work){.request = req, .work = work_cb, .after = after_work_cb};
    req->loop = loop;
    event_schedule(&self->event, IN_DAEMON, pick_time(MICROSECOND, world.pool_time), do_work);
    return 0;
}

/* ---- The engine's timers. Each keeps the address of its event in place of a heap position. ----
 */

struct virtual_timer {
    struct event event;
    struct timer *timer;
};

bool timers_init(struct timers *timers, struct error *error)
{
    (void)error;
    *timers = (struct timers){0};
    return true;
}

void timers_fini(struct timers *timers)
{
    (void)timers;
}

static void on_engine_timer(struct event *event)
{
    struct timer *timer = container_of(event, struct virtual_timer, event)->timer;
    timer->node.position = 0;
    timer->fire(timer);
}

void timers_start(struct timers *timers, struct timer *timer)
{
    (void)timers;
    struct virtual_timer *self = world_new(struct virtual_timer);
    self->timer = timer;
    timer->node.position = (uintptr_t)self;
    event_schedule(&self->event, IN_DAEMON, timer->due - MIN(timer->due, world.now),
                   on_engine_timer);
}

bool timers_stop(struct timers *timers, struct timer *timer)
{
    (void)timers;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    struct virtual_timer *self = (struct virtual_timer *)timer->node.position;
    if (self)
        event_cancel(&self->event);
    timer->node.position = 0;
    return self != NULL;
}

void timers_forget(struct timers *timers, struct timer *timer)
{
    (void)timers_stop(timers, timer);
}
