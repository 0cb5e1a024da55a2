#include "virtual/fiber.h"

#include <pthread.h>
#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/list.h"
#include "virtual/loop.h"
#include "world.h"

/* Only AddressSanitizer defines these. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

enum {
    STACK_SIZE = 128 << 10,
    LOCKS_PER_INTERRUPTION = 12
};

struct stack {
    ucontext_t context;
    const void *bottom;
    size_t size;
};

struct fiber {
    struct stack stack;
    struct list link; /* in `spare` or `waiting` */
    struct event resumption;
    void (*body)(void *data); /* NULL once it has returned */
    void (*paused)(void *data);
    void *data;
    bool (*wakes)(const void *data);
    const void *wakes_data;
};

static struct stack loop_stack;
static struct fiber *current;
static struct list spare, waiting;
static unsigned locks_held;

static void note_arrival(void *saved)
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(saved, current ? &loop_stack.bottom : NULL,
                                        current ? &loop_stack.size : NULL);
}

static void switch_stacks(struct stack *from, const struct stack *to)
{
    void *saved = NULL;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&saved, to->bottom, to->size);
    mem_check(swapcontext(&from->context, &to->context) == 0);
    note_arrival(saved);
}

static void leave(void)
{
    struct fiber *self = current;
    current = NULL;
    switch_stacks(&self->stack, &loop_stack);
}

static void serve(void)
{
    note_arrival(NULL);
    for (;;) {
        current->body(current->data);
        current->body = NULL;
        leave();
    }
}

static struct fiber *fiber_create(void)
{
    struct fiber *fiber = mem_new(struct fiber);
    void *stack =
        mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mem_check(stack != MAP_FAILED && getcontext(&fiber->stack.context) == 0);
    fiber->stack.bottom = stack;
    fiber->stack.size = STACK_SIZE;
    fiber->stack.context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    makecontext(&fiber->stack.context, serve, 0);
    return fiber;
}

static void resume(struct event *event)
{
    struct fiber *fiber = container_of(event, struct fiber, resumption);
    list_remove(&fiber->link);
    current = fiber;
    switch_stacks(&loop_stack, &fiber->stack);
    if (!fiber->body)
        list_push_front(&spare, &fiber->link);
    else if (fiber->paused)
        fiber->paused(fiber->data);
}

void fiber_run(void (*body)(void *data), void (*paused)(void *data), void *data)
{
    struct fiber *fiber = list_pop_front(&spare, struct fiber, link);
    if (!fiber)
        fiber = fiber_create();
    fiber->body = body;
    fiber->paused = paused;
    fiber->data = data;
    resume(&fiber->resumption);
}

void fiber_wait(uint64_t duration, bool (*wakes)(const void *data), const void *data)
{
    require(current, "code of unknown cost ran on the loop");
    current->wakes = wakes;
    current->wakes_data = data;
    if (wakes)
        list_push_back(&waiting, &current->link);
    if (duration != FOR_EVER)
        event_schedule(&current->resumption, IN_DAEMON, duration, resume);
    leave();
}

void fibers_poll(void)
{
    list_each (&waiting, fiber, struct fiber, link) {
        if (fiber->wakes(fiber->wakes_data)) {
            list_remove(&fiber->link);
            event_schedule(&fiber->resumption, IN_DAEMON, pick_time(MICROSECOND, world.pool_time),
                           resume);
        }
    }
}

/* ---- Where real threads wait for each other ---- */

static void let_others_run(void)
{
    if (current) {
        fiber_wait(loop_turn_time(), NULL, NULL);
        return;
    }
    fibers_poll();
    require(world_step_daemon(), "the loop waits for a thread that has nothing to do");
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_trylock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex);
int __wrap_usleep(useconds_t time);
int __wrap_sched_yield(void);

/* No fiber is interrupted while it holds a lock, so every lock is free when it is asked for. */
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    (void)mutex;
    if (current && locks_held == 0 && one_in(LOCKS_PER_INTERRUPTION))
        fiber_wait(pick_time(MICROSECOND, MIN(world.pool_time, MILLISECOND)), NULL, NULL);
    locks_held++;
    return 0;
}

int __wrap_pthread_mutex_trylock(pthread_mutex_t *mutex)
{
    return __wrap_pthread_mutex_lock(mutex);
}

int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    (void)mutex;
    locks_held--;
    return 0;
}

int __wrap_usleep(useconds_t time)
{
    (void)time;
    let_others_run();
    return 0;
}

int __wrap_sched_yield(void)
{
    let_others_run();
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
