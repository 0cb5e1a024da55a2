#include "service/peers.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/vec.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

double median_round_trip(void (*trip)(void *), void *context, uint64_t duration_ns,
                         uint64_t pause_ns)
{
    const struct timespec pause = {.tv_nsec = (long)pause_ns};
    const uint64_t deadline = clock_now() + duration_ns;
    VEC(double) samples = {0};
    for (uint64_t end = 0; end < deadline;) {
        if (pause_ns)
            (void)nanosleep(&pause, NULL);
        const uint64_t start = clock_now();
        trip(context);
        end = clock_now();
        mem_check(vec_push(&samples, (double)(end - start) / MICROSECOND));
    }
    const double median = bench_quantile(samples.items, samples.count, 0.5);
    vec_fini(&samples);
    return median;
}

cpu_set_t stay_on_core(int index)
{
    cpu_set_t all;
    cpu_set_t one;
    CPU_ZERO(&one);
    (void)sched_getaffinity(0, sizeof all, &all);
    index %= CPU_COUNT(&all);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &all) && index-- == 0)
            CPU_SET(cpu, &one);
    (void)sched_setaffinity(0, sizeof one, &one);
    return all;
}

struct echo {
    int fd;
    int flags;
    char message[16];
};

static bool hear(struct echo *echo)
{
    ssize_t size = 0;
    do
        size = recv(echo->fd, echo->message, sizeof echo->message, echo->flags);
    while (size < 0 && errno == EAGAIN);
    return size == sizeof echo->message;
}

static bool say(const struct echo *echo)
{
    return send(echo->fd, echo->message, sizeof echo->message, MSG_NOSIGNAL) > 0;
}

static void echo_trip(void *echo)
{
    if (!say(echo) || !hear(echo))
        bench_fail("the echo has gone");
}

static double measure(bool polling, uint64_t duration_ns, uint64_t pause_ns)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        bench_fail("cannot make a socket pair");
    const pid_t child = bench_fork();
    struct echo echo = {.fd = ends[child == 0], .flags = polling ? MSG_DONTWAIT : 0};
    close(ends[child != 0]);
    cpu_set_t all;
    if (polling)
        all = stay_on_core(child == 0);
    if (child == 0) {
        while (hear(&echo) && say(&echo))
            continue;
        _exit(0);
    }
    const double median = median_round_trip(echo_trip, &echo, duration_ns, pause_ns);
    if (polling)
        (void)sched_setaffinity(0, sizeof all, &all);
    close(echo.fd);
    (void)waitpid(child, NULL, 0);
    return median;
}

double echo_polling(uint64_t duration_ns)
{
    return measure(true, duration_ns, 0);
}

double echo_blocking(uint64_t duration_ns, uint64_t pause_ns)
{
    return measure(false, duration_ns, pause_ns);
}
