/* The daemon's connection to one host, and the host's log. */
#include "workers/outside.h"

#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "runner/host.h"
#include "value/memfd.h"

/* How long the loop may wait for an answer: a base, and more for each task that it may describe. */
#define ANSWER_TIME (2 * SECOND)
#define ANSWER_TIME_A_TASK (2 * MICROSECOND)
/* For a summary it waits only this long, as the last one will do. */
#define SUMMARY_TIME (10 * MILLISECOND)
/* After a silence, the user's hosts can't hold the loop up again for this long. */
#define BARRED_TIME (30 * SECOND)

enum {
    LOG_LINE_SIZE = 2048,
    LOG_LINES_A_SECOND = 1000,
    DRAIN_READS = 256 /* more than a socket or a pipe holds */
};

void host_condemn(struct host *host, const char *why)
{
    if (host->verdict)
        return;
    host->verdict = mem_text(why);
    (void)uv_poll_stop(&host->poll);
    if (host->process)
        runner_host_kill(host->process);
}

void host_send(struct host *host, uint32_t run, unsigned verb, const void *message)
{
    struct error error;
    if (!host->verdict &&
        !parcel_send(&host->hosts->out, &host->stream, run, verb, message, &error))
        host_condemn(host, error.message);
    parcel_reset(&host->hosts->out);
    hosts_schedule(host->hosts);
}

void host_send_number(struct host *host, uint32_t run, unsigned verb, uint64_t number)
{
    Host__Number message = HOST__NUMBER__INIT;
    message.number = number;
    host_send(host, run, verb, &message);
}

uint32_t host_plan_slot(struct host *host, struct plan *plan)
{
    for (uint32_t slot = 0; slot < HOST_PLAN_SLOTS; slot++) {
        if (host->plans[slot] == plan)
            return slot;
    }
    const uint32_t slot = host->next_slot++ % HOST_PLAN_SLOTS;
    struct enclosures *enclosures = &host->hosts->out.enclosures;
    struct buffer packed = {0};
    struct error error;
    const int fd = program_pack(&plan->program, &packed, &error)
                       ? memfd_from_bytes(packed.data, packed.size, &error)
                       : -1;
    buffer_fini(&packed);
    if (fd < 0)
        host_condemn(host, error.message);
    else
        enclosures->fds[enclosures->count++] = fd;
    host_send_number(host, 0, HOST__ORDER__ORDER_PLAN, slot);
    plan_release(host->plans[slot]);
    host->plans[slot] = plan_retain(plan);
    return slot;
}

static const ProtobufCMessageDescriptor *type_of(unsigned verb)
{
    static const ProtobufCMessageDescriptor *const types[] = {
        [HOST__EVENT__EVENT_LOADED] = &host__loaded__descriptor,
        [HOST__EVENT__EVENT_BORROW] = &host__number__descriptor,
        [HOST__EVENT__EVENT_RUNNING] = &host__number__descriptor,
        [HOST__EVENT__EVENT_EFFECT] = &host__effect__descriptor,
        [HOST__EVENT__EVENT_STOP] = &host__result__descriptor,
        [HOST__EVENT__EVENT_EXECUTED] = &host__result__descriptor,
        [HOST__EVENT__EVENT_FAILURE] = &host__failure__descriptor,
        [HOST__EVENT__EVENT_ENDED] = &host__answer__descriptor,
        [HOST__EVENT__EVENT_ANSWER] = &host__answer__descriptor,
        [HOST__EVENT__EVENT_SUMMARY] = &host__answer__descriptor,
    };
    return verb < COUNT_OF(types) ? types[verb] : NULL;
}

static void lend(struct host *host, const Host__Number *wanted)
{
    const struct memory_grant grant = memory_lend(host->loan, wanted->number);
    Host__Grant message = HOST__GRANT__INIT;
    message.bytes = grant.bytes;
    message.hopeful = grant.hopeful;
    host_send(host, 0, HOST__ORDER__ORDER_GRANT, &message);
}

static void hear(struct host *host, struct frame frame, const void *message)
{
    struct remote_run *run = map_get(&host->runs, MAP_ID(frame.id));
    struct error error;
    if (frame.verb == HOST__EVENT__EVENT_SUMMARY && host->summaries_owed &&
        --host->summaries_owed == 0)
        (void)uv_timer_stop(&host->silence);
    if (frame.verb == HOST__EVENT__EVENT_BORROW) {
        lend(host, message);
    } else if (frame.verb == HOST__EVENT__EVENT_LOADED) {
        if (!host_take_loaded(host, message, &error))
            host_condemn(host, error.message);
    } else if (run && !remote_hear(run, frame.verb, message, &error)) {
        error_format_prefix(&error, "the plugins' host went wrong");
        host_condemn(host, error.message);
    }
}

/* Hears each whole frame, but stops at an answer if one is `awaited`, and gives that. */
static const Host__Answer *hear_all(struct host *host, bool awaited)
{
    struct parcel *parcel = &host->hosts->in;
    while (!host->verdict) {
        struct frame frame;
        void *message = NULL;
        const enum parcel_status status =
            parcel_receive(parcel, &host->stream, type_of, &frame, &message);
        if (status == PARCEL_BROKEN)
            host_condemn(host, "the plugins' host sent something that makes no sense");
        if (status != PARCEL_WHOLE)
            break;
        if (awaited && frame.verb == HOST__EVENT__EVENT_ANSWER)
            return message;
        hear(host, frame, message);
        parcel_reset(parcel);
    }
    return NULL;
}

static enum stream_result read_once(struct host *host)
{
    const enum stream_result result = host->verdict ? STREAM_CLOSED : stream_read(&host->stream);
    if (result == STREAM_CLOSED)
        host_condemn(host, ""); /* its exit status will say why */
    return result;
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct host *host = poll->data;
    if (status < 0 || events & UV_READABLE)
        read_once(host);
    if (status < 0)
        host_condemn(host, "");
    host_attend(host);
    hosts_deliver(host->hosts);
}

void host_attend(struct host *host)
{
    hear_all(host, false);
    host_announce(host);
}

void host_flush(struct host *host)
{
    if (host->verdict)
        return;
    /* A closed socket is noticed by reading, after what is left in it. */
    const bool writing =
        stream_unwritten(&host->stream) && stream_write(&host->stream) == STREAM_BLOCKED;
    if (writing != host->writing)
        (void)uv_poll_start(&host->poll, writing ? UV_READABLE | UV_WRITABLE : UV_READABLE,
                            on_ready);
    host->writing = writing;
}

/* False, at once, if the deadline has passed or the host has been condemned. */
static bool read_before(struct host *host, uint64_t deadline)
{
    const uint64_t now = clock_now();
    if (host->verdict || now >= deadline)
        return false;
    host_flush(host);
    struct pollfd ready = {host->stream.fd, host->writing ? POLLIN | POLLOUT : POLLIN, 0};
    if (poll(&ready, 1, (int)clock_milliseconds(deadline - now)) > 0)
        read_once(host);
    return true;
}

static void condemn_for_silence(struct host *host)
{
    if (host->verdict)
        return;
    struct map_entry *barred = mem_must(map_insert(&host->hosts->barred, MAP_ID(host->set.owner)));
    barred->number = clock_now() + BARRED_TIME;
    host_condemn(host, "the plugins' host stopped answering, and was killed");
}

void host_await_summaries(struct host *host)
{
    const uint64_t deadline = clock_now() + SUMMARY_TIME;
    while (host->summaries_owed && read_before(host, deadline))
        hear_all(host, false);
}

static void on_silence(uv_timer_t *timer)
{
    struct host *host = timer->data;
    host_await_summaries(host); /* it may be the loop that was held up */
    if (host->summaries_owed)
        condemn_for_silence(host);
    hosts_schedule(host->hosts);
}

void host_ask_summary(struct host *host, uint32_t run, uint64_t tasks)
{
    Host__Query query = HOST__QUERY__INIT;
    query.kind = HOST__QUERY_KIND__QUERY_SUMMARY;
    host_send(host, run, HOST__ORDER__ORDER_QUERY, &query);
    host->summaries_owed++;
    uv_update_time(host->hosts->options.loop);
    (void)uv_timer_start(&host->silence, on_silence,
                         clock_milliseconds(ANSWER_TIME + tasks * ANSWER_TIME_A_TASK), 0);
}

const Host__Answer *host_ask(struct host *host, uint32_t run, const Host__Query *query,
                             uint64_t tasks)
{
    const uint64_t deadline = clock_now() + ANSWER_TIME + tasks * ANSWER_TIME_A_TASK;
    host_send(host, run, HOST__ORDER__ORDER_QUERY, query);
    while (read_before(host, deadline)) {
        const Host__Answer *answer = hear_all(host, true);
        if (answer)
            return answer;
    }
    condemn_for_silence(host);
    return NULL;
}

static void log_line(struct host *host)
{
    const uint64_t second = clock_now() / SECOND;
    host->log_lines = second == host->log_second ? host->log_lines + 1 : 1;
    host->log_second = second;
    if (host->log_lines <= LOG_LINES_A_SECOND)
        log_info("plugins of user %u: %s", host->set.owner, buffer_text(&host->log_line));
    else if (host->log_lines == LOG_LINES_A_SECOND + 1)
        log_warning("plugins of user %u: the rest of this second's lines are dropped",
                    host->set.owner);
    buffer_clear(&host->log_line);
}

static bool read_log(struct host *host)
{
    char bytes[4096];
    const ssize_t count = read(host->log, bytes, sizeof bytes);
    for (ssize_t i = 0; i < count; i++) {
        if (bytes[i] != '\n')
            buffer_append(&host->log_line, &bytes[i], 1);
        if (bytes[i] == '\n' || host->log_line.size == LOG_LINE_SIZE)
            log_line(host);
    }
    if (count == 0)
        (void)uv_poll_stop(&host->log_poll);
    return count > 0;
}

static void on_log(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    read_log(poll->data);
}

void host_drain(struct host *host)
{
    hear_all(host, false);
    for (int i = 0; i < DRAIN_READS && read_once(host) == STREAM_PROGRESS; i++)
        hear_all(host, false);
    for (int i = 0; i < DRAIN_READS && read_log(host); i++)
        continue;
    if (host->log_line.size)
        log_line(host);
}

void host_link_open(struct host *host, int socket, int log)
{
    uv_loop_t *loop = host->hosts->options.loop;
    host->stream.fd = socket;
    host->log = log;
    host->open_handles = 4;
    mem_check(uv_poll_init(loop, &host->poll, socket) == 0);
    mem_check(uv_poll_init(loop, &host->log_poll, log) == 0);
    (void)uv_timer_init(loop, &host->timer);
    (void)uv_timer_init(loop, &host->silence);
    host->poll.data = host->log_poll.data = host->timer.data = host->silence.data = host;
    (void)uv_poll_start(&host->poll, UV_READABLE, on_ready);
    (void)uv_poll_start(&host->log_poll, UV_READABLE, on_log);
}

static void on_closed(uv_handle_t *handle)
{
    struct host *host = handle->data;
    if (--host->open_handles)
        return;
    stream_fini(&host->stream);
    io_close(&host->log);
    buffer_fini(&host->log_line);
    free(host->verdict);
    free(host);
}

void host_link_close(struct host *host)
{
    uv_close((uv_handle_t *)&host->poll, on_closed);
    uv_close((uv_handle_t *)&host->log_poll, on_closed);
    uv_close((uv_handle_t *)&host->timer, on_closed);
    uv_close((uv_handle_t *)&host->silence, on_closed);
}
