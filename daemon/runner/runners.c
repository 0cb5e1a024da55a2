#include "runner/runners.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/internal.h"

struct offloaded {
    uv_work_t request;
    struct runners *runners;
    void (*work)(void *data);
    void (*done)(void *data);
    void *data;
};

static void on_work(uv_work_t *request)
{
    const struct offloaded *task = request->data;
    task->work(task->data);
}

static void on_work_done(uv_work_t *request, int status)
{
    (void)status;
    struct offloaded *task = request->data;
    task->done(task->data);
    runners_drop_reference(task->runners);
    free(task);
}

void runners_offload(struct runners *runners, void (*work)(void *data), void (*done)(void *data),
                     void *data)
{
    struct offloaded *task = mem_new(struct offloaded);
    *task = (struct offloaded){
        .request.data = task, .runners = runners, .work = work, .done = done, .data = data};
    runners->references++;
    (void)uv_queue_work(runners->loop, &task->request, on_work, on_work_done);
}

void runners_drop_reference(struct runners *runners)
{
    if (--runners->references)
        return;
    buffer_fini(&runners->inbox);
    buffer_fini(&runners->outbox);
    vec_fini(&runners->spare_logs);
    free(runners->spool_dir);
    free(runners->log_dir);
    free(runners);
}

/* The launcher never waits for anything, so there is soon room even after a burst. */
static bool tell_launcher(const struct runners *runners, const struct channel_message *message)
{
    struct pollfd room = {.fd = runners->launcher_socket, .events = POLLOUT};
    while (!channel_send(room.fd, message, 0)) {
        if (errno != EAGAIN)
            return false;
        (void)poll(&room, 1, -1);
    }
    return true;
}

int runners_launch(struct runners *runners, const struct launch *launch, const int *more,
                   size_t more_count, struct error *error)
{
    int ends[2] = {-1, -1};
    const int type = launch->role == LAUNCH_HOST ? SOCK_STREAM : SOCK_SEQPACKET;
    bool asked = socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) == 0;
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

void runners_kill(struct runners *runners, uint64_t launch_id)
{
    const struct launch launch = {.id = launch_id};
    const struct channel_message message = {
        .type = MESSAGE_KILL, .body = &launch, .size = sizeof launch};
    (void)tell_launcher(runners, &message);
}

static void hear_launcher(void *owner, const struct channel_message *message)
{
    struct runners *runners = owner;
    if (!message) {
        /* Only a new daemon can make another: this one is large, and may have given up root. */
        log_error("the launcher has died, so the daemon stops; the next one carries on its jobs");
        watch_listen(runners->launcher, false);
        (void)kill(getpid(), SIGTERM);
    } else if (message->type == MESSAGE_HOST_ENDED && message->size == sizeof(struct host_end)) {
        hosts_hear(runners, message->body);
    }
}

static void on_idle_timer(uv_timer_t *timer)
{
    struct runners *runners = timer->data;
    const uint64_t now = clock_now();
    const bool runners_left = links_expire(runners, now);
    if (file_helpers_expire(runners, now) || runners_left)
        runners_watch_idle(runners);
}

void runners_watch_idle(struct runners *runners)
{
    if (!uv_is_active((uv_handle_t *)&runners->idle_timer))
        (void)uv_timer_start(&runners->idle_timer, on_idle_timer, IDLE_TIME / MILLISECOND + 10, 0);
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

struct runners *runners_create(const struct runners_options *options, struct error *error)
{
    struct runners *runners = mem_new(struct runners);
    runners->loop = options->loop;
    runners->spool_dir = mem_printf("%s/spool", options->state_dir);
    runners->log_dir = mem_printf("%s/logs", options->state_dir);
    uv_timer_t *timers[] = {&runners->idle_timer, &runners->dying_timer, &runners->recovery_timer,
                            &runners->room_timer};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        (void)uv_timer_init(options->loop, timers[i]);
        timers[i]->data = runners;
        runners->references++;
    }
    runners->launcher_socket = options->launcher.socket;
    runners->launcher = watch_open(runners, options->launcher.socket, hear_launcher, runners);
    if (identify_boot(runners, options->boot_id, error) &&
        io_make_directories(runners->spool_dir, 0700, error) &&
        io_make_directories(runners->log_dir, 0700, error))
        return runners;
    runners_destroy(runners);
    return NULL;
}

static void on_timer_closed(uv_handle_t *handle)
{
    runners_drop_reference(handle->data);
}

void runners_destroy(struct runners *runners)
{
    if (!runners)
        return;
    runners->closing = true;
    attempts_destroy(runners);
    list_each (&runners->links, link, struct runner_link, all) {
        if (link->state == LINK_IDLE && !link->unreleased)
            link_files_remove(runners, link->name);
        link_destroy(link);
    }
    jobs_abandon_finishes(runners);
    file_helpers_destroy(runners);
    hosts_destroy(runners);
    watch_close(&runners->launcher);
    uv_close((uv_handle_t *)&runners->idle_timer, on_timer_closed);
    uv_close((uv_handle_t *)&runners->dying_timer, on_timer_closed);
    uv_close((uv_handle_t *)&runners->recovery_timer, on_timer_closed);
    uv_close((uv_handle_t *)&runners->room_timer, on_timer_closed);
}

const char *runners_log_dir(const struct runners *runners)
{
    return runners->log_dir;
}

const struct runner_events *runners_events(const struct runners *runners, void **context)
{
    *context = runners->context;
    return &runners->events;
}

uint64_t runners_boot(const struct runners *runners)
{
    return runners->boot;
}
