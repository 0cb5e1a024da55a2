#include "calls/calls.h"

#include "api/api.h"
#include "base/mem.h"
#include "base/units.h"
#include "config/config.h"
#include "jobs/jobs.h"
#include "jobs/programs/planner.h"
#include "jobs/programs/runs.h"
#include "proto/calls.pb-c.h"

#include <inttypes.h>

/* In its request's arena. */
struct call {
    struct run_handler handler;
    struct calls *calls;
    struct request *request;
    const Wire__CallRequest *message;
    const struct graph *graph;
    struct run *run;
    struct list link;
};

static struct call *make_call(struct calls *calls, struct request *request, const void *message)
{
    struct call *call = mem_must(arena_alloc(request_arena(request), sizeof *call));
    *call = (struct call){.calls = calls, .request = request, .message = message};
    return call;
}

static uint64_t *tasks_in_progress(const struct call *call)
{
    const uid_t uid = request_peer(call->request)->uid;
    return &((struct map_entry *)mem_must(map_insert(&call->calls->tasks_by_user, MAP_ID(uid))))
                ->number;
}

static void answer(const struct call *call)
{
    struct run *run = call->run;
    struct arena *arena = request_arena(call->request);
    Wire__JobReport report = WIRE__JOB_REPORT__INIT;
    run_report_outcome(run, &report, arena);
    run_report_outputs(run, call->graph, &report, call->request);
    report.stats = NULL;
    request_reply(call->request, &report);
    run_destroy(run);
}

static void on_message(struct run_handler *handler, const struct message *message)
{
    struct call *call = container_of(handler, struct call, handler);
    if (message->kind != MESSAGE_ENDED)
        return;
    list_remove(&call->link);
    call->calls->running_count--;
    *tasks_in_progress(call) -= graph_task_count(call->graph);
    answer(call);
}

static void on_abandoned(void *data, struct request *request)
{
    (void)request;
    run_cancel(((struct call *)data)->run);
}

static bool within_limits(const struct call *call, struct error *error)
{
    const struct config *config = call->calls->compiler->config;
    for (size_t i = 0; i < call->message->n_params; i++) {
        const Wire__Value *value = call->message->params[i]->value;
        if (value && value->data.len > config->max_value)
            return error_set(error, ERROR_LIMIT, "a parameter is larger than %s (max-value)",
                             units_size(config->max_value).text);
    }
    return !config->user_tasks ||
           *tasks_in_progress(call) + graph_task_count(call->graph) <= config->user_tasks ||
           error_set(error, ERROR_LIMIT,
                     "your calls would have more than %" PRIu64 " tasks (user-tasks)",
                     config->user_tasks);
}

static struct run *create_run(struct call *call, struct plan *plan, struct error *error)
{
    const Wire__CallRequest *message = call->message;
    struct arena *arena = request_arena(call->request);
    const size_t count = message->n_params ? call->graph->params.count : 0;
    struct value *params = count ? mem_must(arena_array(arena, struct value, count)) : NULL;
    struct run_options options = {
        .params = params, .data = &call->handler, .owner = request_peer(call->request)->uid};
    struct run *run = NULL;
    if (within_limits(call, error) &&
        (!message->n_params || run_params_take(call->request, call->graph, message->params,
                                               message->n_params, params, error)) &&
        run_options_from_wire(&options, message->options, arena, error))
        run = run_create(call->calls->engine, plan, &options, error);
    if (count)
        value_release_all(params, count);
    return run;
}

static void run_directly(struct call *call, struct plan *plan)
{
    static const struct request_hooks hooks = {.abandoned = on_abandoned};
    struct error error;
    call->handler.handle = on_message;
    call->graph = program_graph(&plan->program, 0);
    call->run = create_run(call, plan, &error);
    if (!call->run) {
        request_fail(call->request, &error);
    } else if (run_start(call->run)) {
        answer(call);
    } else {
        list_push_back(&call->calls->running, &call->link);
        call->calls->running_count++;
        *tasks_in_progress(call) += graph_task_count(call->graph);
        request_watch(call->request, &hooks, call);
    }
}

static bool has_commands(const struct plan *plan)
{
    vec_each (&plan->program.graphs, graph)
        if ((*graph)->kinds & (1U << TASK_RUN))
            return true;
    return false;
}

static void run_plan(void *context, struct request *request, const void *message, struct plan *plan)
{
    struct calls *calls = context;
    const Wire__CallRequest *wire = message;
    if (request_is_abandoned(request)) {
        Wire__JobReport report = WIRE__JOB_REPORT__INIT;
        report.state = WIRE__JOB_STATE__JOB_CANCELLED;
        request_reply(request, &report);
    } else if (plan->strategy == STRATEGY_STEP) {
        request_refuse(request, ERROR_INVALID,
                       "a call has no id to step; submit the graph instead");
    } else if (plan->effects && wire->context_withheld && has_commands(plan)) {
        request_reply(request, NULL);
    } else if (plan->effects || wire->details) {
        jobs_call(calls->jobs, request, plan, wire);
    } else {
        run_directly(make_call(calls, request, wire), plan);
    }
}

static void on_compiled(void *data, struct compiled *compiled, const struct error *error)
{
    const struct call *call = data;
    if (!compiled) {
        request_fail(call->request, error);
        return;
    }
    run_plan(call->calls, call->request, call->message, compiled->plan);
}

static void handle_call(void *context, struct request *request, const void *message)
{
    struct calls *calls = context;
    const struct span name = wire_span(((const Wire__CallRequest *)message)->name);
    if (name.size)
        registered_find(calls->registered, request, name, run_plan, calls, message);
    else
        compile_request(calls->compiler, request, false, on_compiled,
                        make_call(calls, request, message));
}

void calls_register(struct calls *calls, struct api *api)
{
    static const struct handler handler = {VERB_CALL, handle_call};
    api_register(api, &handler, 1, calls);
}

void calls_fini(struct calls *calls)
{
    for (struct call *call; (call = list_pop_front(&calls->running, struct call, link));) {
        request_refuse(call->request, ERROR_UNAVAILABLE, "the daemon is stopping");
    }
    map_fini(&calls->tasks_by_user);
}
