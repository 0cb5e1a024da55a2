#include "runner/runners.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/internal.h"

/* A step that is yet to be called back: after work on another thread, or after a delay. */
struct pending_step {
    union {
        uv_work_t request;
        uv_timer_t timer;
    };
    struct runners *runners;
    struct list timers;
    runners_step_fn *work, *done, *dispose;
    void *data;
};

static struct pending_step *step_create(struct pending_step wanted)
{
    wanted.runners->references++;
    return mem_copy(&wanted, sizeof wanted);
}

static void step_destroy(struct pending_step *step)
{
    runners_drop_reference(step->runners);
    free(step);
}

static void on_work(uv_work_t *request)
{
    const struct pending_step *step = (struct pending_step *)request;
    step->work(step->data);
}

static void on_work_done(uv_work_t *request, int status)
{
    (void)status;
    struct pending_step *step = (struct pending_step *)request;
    if (step->done && !step->runners->closing)
        step->done(step->data);
    if (step->dispose)
        step->dispose(step->data);
    step_destroy(step);
}

void runners_offload(struct runners *runners, runners_step_fn *work, runners_step_fn *done,
                     runners_step_fn *dispose, void *data)
{
    struct pending_step *step = step_create((struct pending_step){
        .runners = runners, .work = work, .done = done, .dispose = dispose, .data = data});
    (void)uv_queue_work(runners->loop, &step->request, on_work, on_work_done);
}

static void on_timer_closed(uv_handle_t *timer)
{
    step_destroy((struct pending_step *)timer);
}

static void close_timer(struct pending_step *step)
{
    list_remove(&step->timers);
    uv_close((uv_handle_t *)&step->timer, on_timer_closed);
}

static void on_timer(uv_timer_t *timer)
{
    struct pending_step *step = (struct pending_step *)timer;
    close_timer(step);
    step->done(step->data);
}

void runners_later(struct runners *runners, uint64_t milliseconds, runners_step_fn *step,
                   void *data)
{
    struct pending_step *pending =
        step_create((struct pending_step){.runners = runners, .done = step, .data = data});
    list_push_back(&runners->timers, &pending->timers);
    (void)uv_timer_init(runners->loop, &pending->timer);
    (void)uv_timer_start(&pending->timer, on_timer, milliseconds, 0);
}

/* What other threads may be working on is freed only here, after the last of them. */
void runners_drop_reference(struct runners *runners)
{
    if (--runners->references)
        return;
    list_each (&runners->attempts, attempt, struct runner_attempt, all)
        runner_attempt_destroy(attempt);
    list_each (&runners->links, link, struct runner_link, all)
        link_destroy(link);
    list_each (&runners->journals, journal, struct journal, all)
        journal_destroy(journal);
    job_finishes_destroy(runners);
    buffer_fini(&runners->inbox);
    buffer_fini(&runners->damage);
    vec_fini(&runners->adopted);
    vec_fini(&runners->kills);
    vec_fini(&runners->spare_logs);
    io_close(&runners->log_dir_fd);
    free(runners->spool_dir);
    free(runners->log_dir);
    free(runners);
}

void runners_note_shortage(struct runners *runners, const char *cause)
{
    const uint64_t now = clock_now();
    if (!runners->last_shortage_ns || now - runners->last_shortage_ns > IDLE_TIME)
        log_warning("work waits: %s", cause);
    runners->last_shortage_ns = now;
    text_copy(runners->last_shortage, sizeof runners->last_shortage, cause);
}

const char *runners_shortage(const struct runners *runners)
{
    const bool lasts =
        runners->last_shortage_ns && clock_now() - runners->last_shortage_ns < 3 * SECOND / 2;
    return lasts ? runners->last_shortage : NULL;
}

void runners_give_up(const char *cause)
{
    log_error("%s, so the daemon exits; the next one carries on its jobs", cause);
    _exit(EXIT_FAILURE);
}

/* Only a new daemon can fork another launcher: this one has threads, and may have given up root. */
static void lose_launcher(const struct runners *runners)
{
    if (!runners->launcher_died)
        runners_give_up("the launcher has died");
    watch_listen(runners->launcher, false);
    runners->launcher_died();
}

static bool tell_launcher(const struct runners *runners, const struct channel_message *message)
{
    if (channel_send(watch_socket(runners->launcher), message, MSG_DONTWAIT))
        return true;
    if (errno == EPIPE || errno == ECONNRESET)
        lose_launcher(runners);
    return false;
}

int runners_launch(struct runners *runners, const struct launch *launch, const int *more,
                   size_t more_count, struct error *error)
{
    int ends[2] = {-1, -1};
    const int type = launch->role == LAUNCH_WORKER ? SOCK_STREAM : SOCK_SEQPACKET;
    bool asked = socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) == 0 &&
                 (ends[0] = descriptor_for_helper(ends[0])) >= 0;
    struct channel_message message = {MESSAGE_LAUNCH, launch, sizeof *launch, {ends[1]}, 1};
    for (size_t i = 0; i < more_count; i++)
        message.fds[message.fd_count++] = more[i];
    asked = asked && tell_launcher(runners, &message);
    io_close(&ends[1]);
    if (!asked) {
        error_format_system(error, errno, "cannot ask the launcher for a process");
        io_close(&ends[0]);
    }
    return ends[0];
}

/* The launcher's socket may be full, so what doesn't fit is sent later. */
static void send_kills(void *data)
{
    struct runners *runners = data;
    for (; runners->kills.count; runners->kills.count--) {
        const struct launch launch = {.id = vec_last(&runners->kills)};
        const struct channel_message message = {
            .type = MESSAGE_KILL, .body = &launch, .size = sizeof launch};
        if (!tell_launcher(runners, &message) && is_shortage(errno)) {
            runners_later(runners, RETRY_MILLISECONDS, send_kills, runners);
            return;
        }
    }
}

void runners_kill(struct runners *runners, uint64_t launch_id)
{
    mem_check(vec_push(&runners->kills, launch_id));
    if (runners->kills.count == 1)
        send_kills(runners);
}

static void hear_launcher(void *owner, const struct channel_message *message)
{
    struct runners *runners = owner;
    if (!message)
        lose_launcher(runners);
    else if (message->type == MESSAGE_WORKER_ENDED && message->size == sizeof(struct worker_end))
        runner_workers_hear(runners, message->body);
}

static void expire_idle(void *data)
{
    struct runners *runners = data;
    const uint64_t now = clock_now();
    runners->watches_idle = false;
    const bool runners_left = links_expire(runners, now);
    if (file_helpers_expire(runners, now) || runners_left)
        runners_watch_idle(runners);
}

void runners_watch_idle(struct runners *runners)
{
    if (!runners->watches_idle)
        runners_later(runners, IDLE_TIME / MILLISECOND + 10, expire_idle, runners);
    runners->watches_idle = true;
}

static bool identify_boot(struct runners *runners, const char *given, struct error *error)
{
    struct buffer text = {0};
    const bool known = given ? buffer_append_text(&text, given) || error_no_memory(error)
                             : io_read_file("/proc/sys/kernel/random/boot_id", 256, &text, error);
    const struct span id = text_trim(span_of(buffer_text(&text)));
    runners->boot = hash_bytes(id.data, id.size, 0);
    buffer_fini(&text);
    return known;
}

static bool open_folders(struct runners *runners, struct error *error)
{
    return io_make_directories(runners->spool_dir, 0700, error) &&
           io_make_directories(runners->log_dir, 0700, error) &&
           ((runners->log_dir_fd = open(runners->log_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >=
                0 ||
            error_system(error, errno, "cannot open %s", runners->log_dir));
}

struct runners *runners_create(const struct runners_options *options, struct error *error)
{
    struct runners *runners = mem_new(struct runners);
    runners->loop = options->loop;
    runners->spool_dir = mem_printf("%s/spool", options->state_dir);
    runners->log_dir = mem_printf("%s/logs", options->state_dir);
    runners->log_dir_fd = -1;
    runners->references = 1;
    runners->launcher_died = options->launcher_died;
    runners->launcher = watch_open(runners, options->launcher.socket, hear_launcher, runners);
    if (identify_boot(runners, options->boot_id, error) && open_folders(runners, error))
        return runners;
    runners_destroy(runners);
    return NULL;
}

void runners_destroy(struct runners *runners)
{
    if (!runners)
        return;
    runners->closing = true;
    list_each (&runners->links, link, struct runner_link, all) {
        if (link->state == LINK_IDLE && list_empty(&link->journal->attempts))
            journal_delete_files(link->journal);
        watch_close(&link->channel);
    }
    file_helpers_destroy(runners);
    runner_workers_destroy(runners);
    watch_close(&runners->launcher);
    list_each (&runners->timers, step, struct pending_step, timers)
        close_timer(step);
    runners_drop_reference(runners);
}

const char *runners_log_dir(const struct runners *runners)
{
    return runners->log_dir;
}

uint64_t runners_boot(const struct runners *runners)
{
    return runners->boot;
}
