/* The requests with which a daemon is inspected, drained, reloaded and stopped. */
#include "service/daemon_internal.h"

#include "api/api.h"
#include "api/handler.h"
#include "base/mem.h"
#include "commands/commands.h"
#include "jobs/jobs.h"
#include "proto/taskloom.pb-c.h"

#include <unistd.h>

/* In its request's arena. */
struct drain_waiter {
    struct list link;
    struct request *request;
    Wire__Draining reply;
};

static void handle_status(void *context, struct request *request, const void *message)
{
    (void)message;
    request_reply(request, status_collect(context, request_peer(request), request_arena(request)));
}

static void handle_stop(void *context, struct request *request, const void *message)
{
    struct daemon *daemon = context;
    const Wire__StopMode mode = ((const Wire__Stop *)message)->mode;
    if (mode != WIRE__STOP_MODE__STOP_MODE_LEAVE && mode != WIRE__STOP_MODE__STOP_MODE_CANCEL) {
        request_refuse(request, ERROR_INVALID, "there is no way to stop with the number %d", mode);
        return;
    }
    Wire__Stopping reply = WIRE__STOPPING__INIT;
    reply.pid = (uint32_t)getpid();
    reply.jobs = jobs_unfinished(daemon->jobs);
    reply.commands = commands_totals(jobs_commands(daemon->jobs)).running;
    request_outlive_daemon(request);
    request_reply(request, &reply);
    if (mode == WIRE__STOP_MODE__STOP_MODE_CANCEL)
        daemon_cancel_and_stop(daemon);
    else
        daemon_stop(daemon);
}

void admin_end_drains(struct daemon *daemon, const struct error *error)
{
    for (struct drain_waiter *waiter;
         (waiter = list_pop_front(&daemon->drain_waiters, struct drain_waiter, link));)
        handler_acknowledge(waiter->request, error);
}

static void on_drain_abandoned(void *data, struct request *request)
{
    list_remove(&((struct drain_waiter *)data)->link);
    request_refuse(request, ERROR_CANCELLED, "stopped waiting; the daemon is still draining");
}

static void on_drain_stored(void *data, const struct error *error)
{
    const struct drain_waiter *waiter = data;
    if (error)
        request_fail(waiter->request, error);
    else
        request_reply(waiter->request, &waiter->reply);
}

static void handle_drain(void *context, struct request *request, const void *message)
{
    static const struct request_hooks hooks = {.abandoned = on_drain_abandoned};
    struct daemon *daemon = context;
    const Wire__Drain *drain = message;
    if (drain->resume && daemon->state >= DAEMON_CANCELLING) {
        request_refuse(request, ERROR_STATE, "the daemon is stopping");
        return;
    }
    daemon_set_state(daemon, drain->resume ? DAEMON_SERVING : DAEMON_DRAINING);
    const struct error resumed = {ERROR_CANCELLED, "the daemon was told to accept jobs again"};
    if (drain->resume)
        admin_end_drains(daemon, &resumed);
    struct drain_waiter *waiter = mem_must(arena_new(request_arena(request), struct drain_waiter));
    *waiter = (struct drain_waiter){.request = request, .reply = WIRE__DRAINING__INIT};
    waiter->reply.jobs = jobs_unfinished(daemon->jobs);
    if (drain->resume || !drain->wait || !waiter->reply.jobs) {
        /* An administrator must be able to drain a daemon whose disk is failing. */
        if (store_problem(daemon->store))
            on_drain_stored(waiter, NULL);
        else
            store_barrier(daemon->store, on_drain_stored, waiter);
        return;
    }
    list_push_back(&daemon->drain_waiters, &waiter->link);
    request_watch(request, &hooks, waiter);
}

static void handle_reload(void *context, struct request *request, const void *message)
{
    (void)message;
    struct config_changes changes = {0};
    struct error error;
    if (daemon_reload(context, &changes, &error)) {
        Wire__Reloaded reply = WIRE__RELOADED__INIT;
        reply.applied = changes.applied.items;
        reply.n_applied = changes.applied.count;
        reply.needs_restart = changes.needs_restart.items;
        reply.n_needs_restart = changes.needs_restart.count;
        request_reply(request, &reply);
    } else {
        request_refuse(request, ERROR_INVALID, "nothing was changed: %s", error.message);
    }
    config_changes_fini(&changes);
}

void admin_register(struct daemon *daemon)
{
    static const struct handler handlers[] = {
        {VERB_STATUS, handle_status},
        {VERB_STOP, handle_stop},
        {VERB_DRAIN, handle_drain},
        {VERB_RELOAD, handle_reload},
    };
    api_register(daemon->api, handlers, COUNT_OF(handlers), daemon);
    admin_register_tokens(daemon);
}
