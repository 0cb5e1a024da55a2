#include "service/threads.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/shortage.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define RETRY_INTERVAL (100 * MILLISECOND)

static void *pass_gate(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* Several limits apply, some of them shared with other programs, so the one way to know is to try.
 */
static bool has_room(unsigned count, struct error *error)
{
    pthread_t *threads = mem_array(pthread_t, count);
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    unsigned started = 0;
    int failure = 0;
    pthread_mutex_lock(&gate);
    while (started < count &&
           !(failure = pthread_create(&threads[started], NULL, pass_gate, &gate)))
        started++;
    pthread_mutex_unlock(&gate);
    while (started)
        pthread_join(threads[--started], NULL);
    free(threads);
    return !failure || shortage_of_processes(error, failure, "the daemon's threads");
}

bool threads_await_room(unsigned count, bool patient, struct error *error)
{
    sigset_t stops;
    sigset_t before;
    (void)sigemptyset(&stops);
    (void)sigaddset(&stops, SIGTERM);
    (void)sigaddset(&stops, SIGINT);
    (void)pthread_sigmask(SIG_BLOCK, &stops, &before);
    bool room = has_room(count, error);
    if (!room && patient) {
        log_warning("waits to start: %s", error->message);
        const struct timespec pause = {.tv_nsec = RETRY_INTERVAL};
        while (!room && sigtimedwait(&stops, NULL, &pause) < 0)
            room = has_room(count, error);
    }
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return room;
}

/* These two handlers run inside libuv's own call of abort(), and so interrupt nothing. */
/* NOLINTBEGIN(bugprone-signal-handler, cert-sig30-c) */
static void on_abort_in_loop(int number)
{
    (void)number;
    struct error error;
    error_format_system(&error, errno, "cannot make the event loop");
    log_error("%s", error.message);
    _exit(EXIT_FAILURE);
}

static void on_abort_in_threads(int number)
{
    (void)number;
    struct error error;
    (void)shortage_of_processes(&error, EAGAIN, "libuv's threads");
    log_error("%s", error.message);
    _exit(EXIT_FAILURE);
}
/* NOLINTEND(bugprone-signal-handler, cert-sig30-c) */

bool threads_init_loop(uv_loop_t *loop, struct error *error)
{
    const sighandler_t usual = signal(SIGABRT, on_abort_in_loop);
    const int result = uv_loop_init(loop);
    (void)signal(SIGABRT, usual);
    return result == 0 || error_system(error, -result, "cannot make the event loop");
}

unsigned threads_of_libuv(void)
{
    const char *setting = getenv("UV_THREADPOOL_SIZE");
    return setting ? (unsigned)MIN(MAX(strtoul(setting, NULL, 10), 1), 1024) : 4;
}

static void do_nothing(uv_work_t *work)
{
    (void)work;
}

static void free_work(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

void threads_start_libuv(uv_loop_t *loop)
{
    const sighandler_t usual = signal(SIGABRT, on_abort_in_threads);
    (void)uv_queue_work(loop, mem_new(uv_work_t), do_nothing, free_work);
    (void)signal(SIGABRT, usual);
}
