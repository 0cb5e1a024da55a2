#include "service/stalls.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/macros.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

#define STALL_LIMIT (20 * MILLISECOND)

/* The thread's times cost two system calls, so they are read at most this often. That, and the
 * millisecond steps of the loop's own clock, bound the error of a figure. */
#define READING_INTERVAL (2 * MILLISECOND)

/* The file's second number is the time spent waiting for a core. */
static struct thread_times read_times(int schedstat, uint64_t now)
{
    char text[64] = "";
    char *rest = text;
    (void)io_read_at(schedstat, text, sizeof text - 1, 0);
    (void)strtoull(text, &rest, 10);
    return (struct thread_times){now, clock_read(CLOCK_THREAD_CPUTIME_ID),
                                 strtoull(rest, NULL, 10)};
}

/* libuv read its clock when the wait ended, before it called anything. */
static void on_wait_over(uv_check_t *check)
{
    ((struct stalls *)check->data)->woke = uv_now(check->loop) * MILLISECOND;
}

static void note_turn(struct stall_record *longest, uint64_t turn,
                      const struct thread_times *before, const struct thread_times *after)
{
    const uint64_t computing = MIN(after->running - before->running, turn);
    const uint64_t stall = MAX(turn - MIN(after->runnable - before->runnable, turn), computing);
    longest->turn = MAX(longest->turn, turn);
    longest->stall = MAX(longest->stall, stall);
    longest->computing = MAX(longest->computing, computing);
    if (stall <= STALL_LIMIT)
        return;
    longest->overruns++;
    log_debug("the loop stalled for %" PRIu64 " ms, and computed for %" PRIu64 " ms of them",
              stall / MILLISECOND, computing / MILLISECOND);
}

/* Turns are measured against the account of the thread that runs them, which can change. */
static void follow_thread(struct stalls *stalls, uint64_t now)
{
    io_close(&stalls->schedstat);
    stalls->thread = pthread_self();
    stalls->schedstat = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    stalls->times = read_times(stalls->schedstat, now);
}

static void on_turn_over(uv_prepare_t *prepare)
{
    struct stalls *stalls = prepare->data;
    const uint64_t now = clock_now();
    if (!pthread_equal(stalls->thread, pthread_self()))
        follow_thread(stalls, now);
    if (now - stalls->times.taken < READING_INTERVAL)
        return;
    const struct thread_times before = stalls->times;
    stalls->times = read_times(stalls->schedstat, now);
    if (stalls->woke)
        note_turn(&stalls->longest, now - MIN(stalls->woke, now), &before, &stalls->times);
    stalls->worked(stalls->data);
}

void stalls_start(struct stalls *stalls, uv_loop_t *loop, void (*worked)(void *data), void *data)
{
    *stalls = (struct stalls){.schedstat = -1, .worked = worked, .data = data};
    follow_thread(stalls, clock_now());
    (void)uv_check_init(loop, &stalls->after_wait);
    (void)uv_prepare_init(loop, &stalls->before_wait);
    stalls->after_wait.data = stalls->before_wait.data = stalls;
    (void)uv_check_start(&stalls->after_wait, on_wait_over);
    (void)uv_prepare_start(&stalls->before_wait, on_turn_over);
}

void stalls_close(struct stalls *stalls)
{
    uv_close((uv_handle_t *)&stalls->after_wait, NULL);
    uv_close((uv_handle_t *)&stalls->before_wait, NULL);
    io_close(&stalls->schedstat);
}
