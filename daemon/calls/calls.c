#include "calls/calls.h"

#include "api/api.h"
#include "base/mem.h"
#include "base/units.h"
#include "calls/call.h"
#include "config/config.h"
#include "jobs/programs/planner.h"
#include "jobs/usage.h"

static const struct graph *top_graph(const struct call *call)
{
    return program_graph(&call->plan->program, 0);
}

static void answer(const struct call *call)
{
    struct run *run = call->run;
    struct arena *arena = request_arena(call->request);
    Wire__JobReport report = WIRE__JOB_REPORT__INIT;
    run_report_outcome(run, &report, arena);
    run_report_outputs(run, top_graph(call), &report, call->request);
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
    call->usage->tasks -= graph_instance_count(top_graph(call));
    answer(call);
}

static void on_abandoned(void *data, struct request *request)
{
    (void)request;
    run_cancel(((struct call *)data)->run);
}

static bool start_run(struct call *call, const struct value *params, struct error *error)
{
    static const struct request_hooks hooks = {.abandoned = on_abandoned};
    struct run_options options = {
        .params = params, .data = &call->handler, .owner = request_peer(call->request)->uid};
    call->handler.handle = on_message;
    if (run_options_from_wire(&options, call->message->options, request_arena(call->request),
                              error))
        call->run = run_create(call->calls->jobs->engine, call->plan, &options, error);
    if (!call->run)
        return false;
    if (run_start(call->run)) {
        answer(call);
        return true;
    }
    list_push_back(&call->calls->running, &call->link);
    call->calls->running_count++;
    call->usage->tasks += graph_instance_count(top_graph(call));
    request_watch(call->request, &hooks, call);
    return true;
}

static bool within_limits(const struct call *call, struct error *error)
{
    const struct config *config = call->calls->jobs->config;
    for (size_t i = 0; i < call->message->n_params; i++) {
        const Wire__Value *value = call->message->params[i]->value;
        if (value && value->data.len > config->max_value)
            return error_set(error, ERROR_LIMIT, "a parameter is larger than %s (max-value)",
                             units_size(config->max_value).text);
    }
    return !config->user_tasks ||
           usage_has_room_for_tasks(config, call->usage, graph_instance_count(top_graph(call)),
                                    error);
}

/* The request, and its arena with it, may be gone as soon as the call has started. */
static void start(struct call *call)
{
    const Wire__CallRequest *message = call->message;
    const size_t count = message->n_params ? top_graph(call)->params.count : 0;
    struct value few[8] = {0};
    struct value *params = count <= COUNT_OF(few) ? few : mem_array(struct value, count);
    struct error error;
    const bool needs_job = call->plan->effects || message->details;
    if (!within_limits(call, &error) ||
        !run_params_take(call->request, top_graph(call), message->params, message->n_params, params,
                         &error) ||
        !(needs_job ? call_start_job : start_run)(call, count ? params : NULL, &error))
        request_fail(call->request, &error);
    value_release_all(params, count);
    if (params != few)
        free(params);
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
    } else {
        struct call *call = mem_must(arena_alloc(request_arena(request), sizeof *call));
        *call = (struct call){calls, request, wire, plan,
                              .usage = usage_of(calls->jobs, request_peer(request)->uid)};
        start(call);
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
        compile_request(calls->jobs->compiler, request, false, on_compiled,
                        mem_must(arena_copy(
                            request_arena(request),
                            &(struct call){.calls = calls, .request = request, .message = message},
                            sizeof(struct call))));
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
}
