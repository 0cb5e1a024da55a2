/* One worker process as the daemon sees it: its start, its socket and its end. */
#include "workers/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "net/server.h"
#include "runner/worker.h"
#include "value/memory.h"

enum {
    LOAD_SECONDS = 30,   /* plugins' constructors get this long */
    STATE_SECONDS = 600, /* their `load` this long, */
    UNLOAD_SECONDS = 5,  /* and their `unload` this */
    IDLE_SECONDS = 60,
    SILENT_SECONDS = 4, /* with a stop or a timeout to enforce */
};

static void condemn(struct worker *worker, enum error_code code, const char *why)
{
    if (!worker->verdict.code)
        error_format(&worker->verdict, code, "%s", why);
    (void)uv_poll_stop(&worker->poll);
}

void worker_kill(struct worker *worker, enum error_code code, const char *why)
{
    if (worker->process && (!worker->verdict.code || worker->leaving))
        runner_worker_kill(worker->process);
    worker->leaving = false;
    condemn(worker, code, why);
}

void worker_dismiss(struct worker *worker)
{
    if (worker->verdict.code)
        return;
    condemn(worker, ERROR_UNAVAILABLE, "it was idle");
    worker->leaving = true;
    worker->seconds = 0;
    (void)shutdown(worker->codec.stream.fd, SHUT_WR);
}

/* ---- The socket ---- */

static bool hear(struct worker *worker, struct frame_header frame, const void *message,
                 struct error *error)
{
    if (frame.verb == WORKER__VERB__READY && !worker->registry)
        return worker_take_ready(worker, message, error);
    if (frame.verb == WORKER__VERB__LOADING && !worker->registry) {
        worker->has_state = true;
        return true;
    }
    if (frame.verb == WORKER__VERB__REPORT)
        return worker_take_report(worker, frame.id, message, error);
    if (frame.verb == WORKER__VERB__TAKEN && worker->program_unread) {
        programs_note_taken(worker);
        return true;
    }
    if (frame.verb != WORKER__VERB__BORROW)
        return frame.verb == WORKER__VERB__PONG ||
               error_set(error, ERROR_PROTOCOL, "it spoke out of turn");
    const struct memory_grant grant =
        memory_lend(worker->loan, ((const Worker__Number *)message)->number);
    Worker__Grant answer = WORKER__GRANT__INIT;
    answer.bytes = grant.bytes;
    answer.hopeful = grant.hopeful;
    worker_queued(worker, codec_send(&worker->codec, 0, WORKER__VERB__GRANT, &answer, error),
                  error);
    return true;
}

static void on_socket(uv_poll_t *poll, int status, int events);

static void watch(struct worker *worker)
{
    (void)uv_poll_start(&worker->poll,
                        (worker->stalled ? 0 : UV_READABLE) | (worker->writing ? UV_WRITABLE : 0),
                        on_socket);
}

/* A report is the only evidence that its work was done, so it waits until there is room for it. */
static void stall(struct worker *worker, struct error *shortage)
{
    error_format_prefix(shortage, "the daemon can't take in its results");
    worker->stalled = true;
    watch(worker);
    plugin_set_note_obstacle(&worker->set, shortage->message);
    list_each (&worker->sent, request, struct worker_request, link)
        plugin_set_note_obstacle(request->set, shortage->message);
}

static void hear_all(struct worker *worker)
{
    struct frame_header frame;
    struct error error;
    error.code = ERROR_NONE;
    const void *message = NULL;
    while (!worker->verdict.code && (message = codec_receive(&worker->codec, &frame, &error)) &&
           hear(worker, frame, message, &error))
        worker->seconds = worker->registry ? 0 : worker->seconds;
    if (error.code == ERROR_NO_MEMORY && !worker->verdict.code) {
        codec_put_back(&worker->codec, message);
        stall(worker, &error);
    } else if (error.code) {
        error_format_prefix(&error, "the plugins' worker process can't be understood");
        worker_kill(worker, ERROR_PROTOCOL, error.message);
    }
}

static bool take_read(struct worker *worker, enum stream_result result)
{
    struct error error;
    if (result == STREAM_SHORT) {
        error_format_system(&error, errno, "cannot read");
        stall(worker, &error);
    } else if (result == STREAM_CLOSED) {
        worker_kill(worker, ERROR_FAILED, ""); /* its exit status will say why */
    } else if (result == STREAM_PROGRESS) {
        hear_all(worker);
    }
    return result == STREAM_PROGRESS && !worker->verdict.code && !worker->stalled;
}

void worker_read_on(struct worker *worker)
{
    worker->stalled = false;
    if (worker->verdict.code)
        return;
    list_each (&worker->sent, request, struct worker_request, link)
        request->set->obstacle[0] = '\0';
    watch(worker);
    take_read(worker, STREAM_PROGRESS);
    worker_send_waiting(worker);
}

static bool attend(struct worker *worker, enum stream_result result)
{
    const struct workers *workers = worker->set.workers;
    if (!take_read(worker, result))
        return false;
    worker_send_waiting(worker);
    if (workers->server)
        server_note_traffic(workers->server);
    return true;
}

static bool check_mailboxes(void *data)
{
    const struct workers *workers = data;
    bool heard = false;
    list_each (&workers->all, worker, struct worker, link) {
        struct stream *stream = &worker->codec.stream;
        if (worker->verdict.code || worker->stalled ||
            (!worker->by_id.count && !stream->mailbox.open))
            continue;
        if (!worker->writing)
            worker_flush(worker);
        heard |= attend(worker, stream_poll(stream));
    }
    return heard;
}

static void close_mailboxes(void *data)
{
    const struct workers *workers = data;
    list_each (&workers->all, worker, struct worker, link)
        if (stream_stop_polling(&worker->codec.stream) && take_read(worker, STREAM_PROGRESS))
            worker_send_waiting(worker);
}

void workers_poll_with(struct workers *workers, struct server *server)
{
    workers->server = server;
    server_watch_mailboxes(server,
                           (struct server_mailboxes){check_mailboxes, close_mailboxes, workers});
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct worker *worker = poll->data;
    if (status < 0 || events & UV_READABLE)
        attend(worker, stream_read(&worker->codec.stream));
    if (status < 0)
        worker_kill(worker, ERROR_FAILED, "");
    worker_flush(worker);
    worker_send_waiting(worker);
}

void worker_flush(struct worker *worker)
{
    struct stream *stream = &worker->codec.stream;
    if (worker->verdict.code)
        return;
    /* A closed socket is noticed by reading, after what is left in it. */
    const bool writing = stream_unwritten(stream) && stream_write(stream) == STREAM_BLOCKED;
    if (writing != worker->writing) {
        worker->writing = writing;
        watch(worker);
    }
}

static void on_turn(uv_idle_t *turn)
{
    struct workers *workers = turn->data;
    (void)uv_idle_stop(turn);
    list_each (&workers->all, worker, struct worker, link) {
        worker_flush(worker);
        worker_send_waiting(worker);
    }
}

void worker_queued(struct worker *worker, bool queued, const struct error *error)
{
    if (queued)
        (void)uv_idle_start(&worker->set.workers->turn, on_turn);
    else
        worker_kill(worker, ERROR_UNAVAILABLE, error->message);
}

/* ---- Its life ---- */

void worker_await_exit(struct worker *worker, uint64_t dismissed_at)
{
    struct pollfd hang_up = {worker->codec.stream.fd, POLLRDHUP, 0};
    while (worker->leaving && clock_now() - dismissed_at < UNLOAD_SECONDS * SECOND) {
        worker->leaving = poll(&hang_up, 1, 10) <= 0;
        worker_drain_log(worker);
    }
}

/* A worker process enforces stops and timeouts itself, unless it is frozen. While its answers
 * can't be read, only a stop is reason enough to give it up. */
static bool must_answer(const struct worker *worker)
{
    list_each (&worker->sent, request, struct worker_request, link)
        if (request_is_stopped(request) || (request->work->timeout && !worker->stalled))
            return true;
    return false;
}

static void on_second(uv_timer_t *timer)
{
    struct worker *worker = timer->data;
    struct error error;
    if (worker->verdict.code) {
        if (++worker->seconds >= UNLOAD_SECONDS)
            worker_kill(worker, ERROR_UNAVAILABLE, "");
        return;
    }
    const bool idle = worker_is_idle(worker), asked = must_answer(worker);
    worker->seconds = !worker->registry || idle || asked ? worker->seconds + 1 : 0;
    worker->seconds = idle == worker->was_idle ? worker->seconds : 1;
    if (idle && worker->was_idle)
        programs_trim(worker);
    worker->was_idle = idle;
    const bool replaced = worker->standing == WORKER_REPLACED && !worker->job;
    if (!worker->registry && worker->seconds >= (worker->has_state ? STATE_SECONDS : LOAD_SECONDS))
        worker_kill(worker, ERROR_TIMEOUT,
                    worker->has_state ? "plugins: their load functions took more than 10 minutes"
                                      : "plugins: they took more than 30 s to load");
    else if (idle && (replaced || (worker->seconds >= IDLE_SECONDS && !worker_is_kept(worker))))
        worker_dismiss(worker);
    else if (asked && worker->seconds >= SILENT_SECONDS)
        worker_kill(worker, ERROR_TIMEOUT,
                    "the plugins' worker process stopped answering, and was killed");
    else if (asked)
        worker_queued(worker, codec_send_number(&worker->codec, WORKER__VERB__PING, 0, &error),
                      &error);
}

static void on_ended(void *data, int status, const struct error *refusal)
{
    struct worker *worker = data;
    worker->process = NULL;
    worker->stalled = false;
    hear_all(worker);
    for (int i = 0; i < WORKER_DRAIN_READS && !worker->verdict.code &&
                    take_read(worker, stream_read(&worker->codec.stream));
         i++)
        continue;
    worker_drain_log(worker);
    worker_end_log(worker);
    worker_kill(worker, ERROR_FAILED, "");
    if (refusal)
        worker->verdict = *refusal;
    worker_recover(worker, status);
}

struct worker *worker_start(const struct plugin_set *set, const struct program *program,
                            struct error *error)
{
    const struct workers_options *options = &set->workers->options;
    struct worker *worker = mem_new(struct worker);
    int log[2] = {-1, -1};
    *worker = (struct worker){
        .set = *set,
        .program_file = -1,
        .codec = {.stream.lossless = true, .handle_of = object_handle, .object_of = object_create},
        .notes = memfd_create("taskloom-crashes", MFD_CLOEXEC)};
    if (set->workers->stopped)
        error_format(error, ERROR_UNAVAILABLE, "the daemon is stopping");
    else if (worker->notes < 0 || pipe2(log, O_CLOEXEC) != 0)
        error_format_system(error, errno, "cannot start one");
    else
        worker->process = runners_start_worker(options->runners, set->owner,
                                               &worker->codec.stream.fd, on_ended, worker, error);
    if (!worker->process) {
        io_close(&worker->notes);
        io_close(&log[0]);
        io_close(&log[1]);
        free(worker);
        return NULL;
    }
    worker->log = log[0];
    worker->loan = memory_account_open(options->memory, set->owner);
    worker->open_handles = 3;
    mem_check(uv_poll_init(options->loop, &worker->poll, worker->codec.stream.fd) == 0);
    mem_check(uv_poll_init(options->loop, &worker->log_poll, worker->log) == 0);
    (void)uv_timer_init(options->loop, &worker->timer);
    worker->poll.data = worker->log_poll.data = worker->timer.data = worker;
    watch(worker);
    worker_watch_log(worker);
    (void)uv_timer_start(&worker->timer, on_second, 1000, 1000);
    list_push_back(&set->workers->all, &worker->link);
    worker_queued(worker, worker_send_load(worker, program, log[1], error), error);
    return worker->verdict.code ? NULL : worker;
}

static void on_closed(uv_handle_t *handle)
{
    struct worker *worker = handle->data;
    if (--worker->open_handles)
        return;
    codec_fini(&worker->codec);
    io_close(&worker->log);
    buffer_fini(&worker->log_line);
    free(worker);
}

void worker_close(struct worker *worker)
{
    programs_forget(worker);
    memory_account_close(worker->loan);
    registry_destroy(worker->registry);
    map_fini(&worker->by_id);
    io_close(&worker->notes);
    uv_close((uv_handle_t *)&worker->poll, on_closed);
    uv_close((uv_handle_t *)&worker->log_poll, on_closed);
    uv_close((uv_handle_t *)&worker->timer, on_closed);
}
