#include "api/session.h"

#include "api/answers.h"
#include "api/background.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "graph/program.h"

#include <errno.h>
#include <fcntl.h>

enum {
    MAX_SPARE = 64,
    MAX_SPARE_ARENA = 32 << 10,
    REQUEST_OVERHEAD = 2 << 10,  /* what an unanswered request holds besides its bytes */
    DESCRIPTOR_CHARGE = 1 << 20, /* so that the quota on memory bounds descriptors too */
};

struct request *request_create(struct session *session, struct frame_header frame,
                               const int *descriptors)
{
    struct api *api = session->api;
    struct request *request = list_pop_front(&api->spare, struct request, link);
    if (request)
        api->spare_count--;
    else
        request = mem_new(struct request);
    *request = (struct request){
        .api = api,
        .session = session,
        .arena = request->arena,
        .peer = session->peer,
        .user = session->user,
        .id = frame.id,
        .verb = frame.verb,
        .arrival = server_arrival(api->server),
        .held_bytes = REQUEST_OVERHEAD + (uint64_t)frame.length +
                      (uint64_t)frame.descriptors * DESCRIPTOR_CHARGE,
        .descriptor_count = frame.descriptors,
    };
    if (frame.descriptors) {
        const size_t size = frame.descriptors * sizeof *descriptors;
        request->descriptors =
            memcpy(mem_must(arena_alloc(&request->arena, size)), descriptors, size);
    }
    request->user->held_bytes += request->held_bytes;
    list_push_back(&session->requests, &request->link);
    return request;
}

static void update_hold(const struct session *session)
{
    const bool full = session->by_id.count >= session->api->options.config->max_requests;
    connection_hold(session->connection, full || session->barrier);
}

void request_keep_order(struct request *request)
{
    struct session *session = request->session;
    if (!session || session->barrier)
        return;
    session->barrier = request;
    if (request->indexed)
        update_hold(session);
}

void request_outlived_handler(struct request *request)
{
    struct session *session = request->session;
    mem_check(map_put(&session->by_id, MAP_ID(request->id), request));
    request->indexed = true;
    update_hold(session);
}

static void close_attached(struct request *request)
{
    vec_each (&request->outgoing, item)
        value_release(&item->value);
    vec_fini(&request->outgoing);
    vec_each (&request->attached, fd)
        io_close(fd);
    vec_fini(&request->attached);
}

static void destroy(void *data)
{
    struct request *request = data;
    if (request->program)
        program_fini(request->program);
    free(request->program);
    vec_each (&request->received, made)
        value_release(&made->value);
    vec_fini(&request->received);
    arena_fini(&request->arena);
    free(request);
}

static void end(struct request *request)
{
    struct api *api = request->api;
    struct session *session = request->session;
    if (session && session->barrier == request)
        session->barrier = NULL;
    if (session && request->indexed) {
        map_remove(&session->by_id, MAP_ID(request->id));
        update_hold(session);
    }
    if (api->current == request)
        api->current = NULL;
    list_remove(&request->link);
    list_remove(&request->stalled);
    request->user->held_bytes -= request->held_bytes;
    for (size_t i = 0; i < request->descriptor_count; i++)
        io_close(&request->descriptors[i]);
    if (request->attached.items || request->outgoing.items)
        close_attached(request);

    if (api->spare_count < MAX_SPARE && request->arena.used <= MAX_SPARE_ARENA &&
        !request->program) {
        arena_reset(&request->arena);
        list_push_front(&api->spare, &request->link);
        api->spare_count++;
    } else {
        const size_t bytes = request->program ? request->held_bytes : request->arena.used;
        background_run(api->options.loop, api_is_stopping(api) ? 0 : bytes, destroy, NULL, request);
    }
}

static struct frame_header begin_reply(struct request *request, uint8_t flags)
{
    const struct route *route =
        request->verb < VERB_LIMIT ? &request->api->routes[request->verb] : NULL;
    if (request->arrival && route && route->latency)
        latency_record(route->latency, clock_now() - request->arrival);
    request->arrival = 0;
    return (struct frame_header){.id = request->id,
                                 .verb = request->verb,
                                 .flags = flags,
                                 .descriptors = (uint8_t)request->attached.count};
}

/* The daemon stops reading from a client that doesn't read, but requests that it already holds
 * still get their replies. Those count against user-memory while they are queued. */
static bool queue_reply(struct request *request, const void *reply, uint8_t flags,
                        struct error *error)
{
    struct session *session = request->session;
    if ((session->backlog_bytes && !session_within_quota(session, 0, error)) ||
        !connection_send_values(
            session->connection, begin_reply(request, flags), reply, request->attached.items,
            (struct stream_values){request->outgoing.items, request->outgoing.count}, error))
        return false;
    if (connection_is_congested(session->connection))
        session_charge_backlog(session, connection_backlog(session->connection, DESCRIPTOR_CHARGE));
    return true;
}

static void send_reply(struct request *request, const void *reply, uint8_t flags)
{
    struct error error;
    if (!request->session || request->unsendable)
        return;
    if (!queue_reply(request, reply, flags, &error)) {
        request->unsendable = mem_must(arena_new(&request->arena, struct error));
        error_format(request->unsendable, error.code, "cannot send the reply: %s", error.message);
    }
    if (request->attached.items || request->outgoing.items)
        close_attached(request);
}

void request_fail(struct request *request, const struct error *error)
{
    if (request->key)
        request_remember_refusal(request, error);
    if (request->session)
        connection_send_error(request->session->connection, begin_reply(request, 0), error);
    end(request);
}

void request_refuse(struct request *request, enum error_code code, const char *format, ...)
{
    struct error error;
    va_list list;
    va_start(list, format);
    error_format_list(&error, code, format, list);
    va_end(list);
    request_fail(request, &error);
}

void request_reply(struct request *request, const void *reply)
{
    send_reply(request, reply, 0);
    if (request->unsendable)
        request_fail(request, request->unsendable);
    else
        end(request);
}

bool request_stream(struct request *request, const void *reply)
{
    struct session *session = request->session;
    send_reply(request, reply, FRAME_MORE);
    if (!session)
        return false;
    /* A reply was dropped, so later ones would leave a gap. The stream may be endless, with no last
     * reply to carry the error, so the connection is closed with it. */
    if (request->unsendable)
        connection_refuse(session->connection, request->unsendable);
    if (!connection_is_congested(session->connection))
        return true;
    if (!list_linked(&request->stalled))
        list_push_back(&session->stalled, &request->stalled);
    return false;
}

bool request_attach_descriptor(struct request *request, int fd, struct error *error)
{
    if (!request->peer.takes_descriptors || request->attached.count == FRAME_MAX_DESCRIPTORS)
        return error_set(error, ERROR_LIMIT,
                         "a reply passes at most %d descriptors, and only to a "
                         "local client",
                         FRAME_MAX_DESCRIPTORS);
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_system(error, errno, "cannot pass a descriptor");
    mem_check(vec_push(&request->attached, copy));
    return true;
}

void request_lend_value(struct request *request, struct value value)
{
    if (value.boxed && value.as.box->size >= STREAM_PIECE)
        mem_check(vec_push(&request->outgoing, (struct stream_value){value_retain(value), -1}));
}

bool request_attach_copy(struct request *request, struct value value)
{
    int memfd = io_sealable("taskloom-value");
    const bool attached = memfd >= 0 && request_attach_descriptor(request, memfd, NULL);
    io_close(&memfd);
    if (attached)
        mem_check(
            vec_push(&request->outgoing,
                     (struct stream_value){value_retain(value), vec_last(&request->attached)}));
    return attached;
}

int request_take_descriptor(struct request *request, size_t index)
{
    if (index >= request->descriptor_count)
        return -1;
    const int fd = request->descriptors[index];
    request->descriptors[index] = -1;
    return fd;
}

struct program *request_take_program(struct request *request)
{
    struct program *program = request->program;
    request->program = NULL;
    return program;
}

void request_abandon(struct request *request)
{
    if (request->abandoned)
        return;
    request->abandoned = true;
    if (request->hooks && request->hooks->abandoned)
        request->hooks->abandoned(request->data, request);
}

void request_watch(struct request *request, const struct request_hooks *hooks, void *data)
{
    request->hooks = hooks;
    request->data = data;
}

bool request_is_abandoned(const struct request *request)
{
    return request->abandoned;
}

const struct peer *request_peer(const struct request *request)
{
    return &request->peer;
}

struct arena *request_arena(struct request *request)
{
    return &request->arena;
}

bool request_may_run(const struct request *request, struct error *error)
{
    if (!request->session)
        return error_set(error, ERROR_CANCELLED, "the client has gone");
    const char *reason = request->session->may_not_run;
    return !reason || error_set(error, ERROR_DENIED, "%s", reason);
}

void request_outlive_daemon(struct request *request)
{
    if (request->session)
        connection_outlive(request->session->connection);
}
