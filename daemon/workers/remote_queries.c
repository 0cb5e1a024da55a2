/* Looking at a hosted run: its host says, or where none can, the little that the daemon knows. */
#include "workers/outside.h"

#include "base/mem.h"
#include "config/config.h"

static bool can_ask(const struct remote_run *run)
{
    return run->host && run->host->registry && (run->heard || !run->options.recorded);
}

/* How many tasks an answer may have to describe. */
static uint64_t extent(const struct remote_run *run)
{
    uint64_t tasks = run->task_count + run->asked_tasks;
    for (size_t state = 0; state < TASK_STATE_COUNT; state++)
        tasks += MIN(run->counts[state], run->set.hosts->options.config->max_tasks);
    return MIN(tasks, run->set.hosts->options.config->max_tasks);
}

const Host__Answer *remote_ask(struct remote_run *run, const Host__Query *query)
{
    return can_ask(run) ? host_ask(run->host, run->id, query, extent(run)) : NULL;
}

static const Host__Answer *ask(struct remote_run *run, Host__QueryKind kind, uint32_t first,
                               uint64_t count, const char *path)
{
    Host__Query query = HOST__QUERY__INIT;
    query.kind = kind;
    query.first = first;
    query.count = count;
    query.path = parcel_text(path);
    return remote_ask(run, &query);
}

bool remote_is_refusal(const Host__Answer *answer, struct error *error)
{
    if (answer->error_code)
        error_format(error,
                     answer->error_code < ERROR_CODE_COUNT ? (enum error_code)answer->error_code
                                                           : ERROR_INVALID,
                     "%s", answer->error);
    return answer->error_code != 0;
}

bool remote_take_summary(struct remote_run *run, const Host__Answer *answer)
{
    if (answer->n_stats != HOST_STAT_COUNT || answer->n_counts != TASK_STATE_COUNT ||
        answer->state > TASK_CANCELLED)
        return false;
    struct run_failure *cause = &run->summary.cause;
    if (answer->cause && !cause->path)
        *cause = (struct run_failure){mem_must(arena_text(&run->texts, answer->cause->path)),
                                      mem_must(arena_text(&run->texts, answer->cause->message))};
    run->summary.stats = stats_from_numbers(answer->stats);
    run->summary.stats.copied_bytes += run->copied_bytes;
    memcpy(run->counts, answer->counts, sizeof run->counts);
    return true;
}

/* False if one is on its way already, or there is no host that is known to have the run. */
static bool ask_summary(struct remote_run *run)
{
    if (run->summary_owed || !run->heard || !can_ask(run))
        return false;
    run->summary_owed = true;
    host_ask_summary(run->host, run->id, extent(run));
    return true;
}

void remote_stop_waiting(struct remote_run *run)
{
    if (run->summary_owed && run->answered.call)
        remote_post(run, &run->answered, (struct message){0});
    run->summary_owed = false;
}

bool hosts_check(struct run *handle, void (*answered)(void *data))
{
    if (run_proxy(handle) != &remote_proxy)
        return false;
    struct remote_run *run = remote_of(handle);
    run->answered.call = answered;
    return ask_summary(run) || run->summary_owed;
}

static void refresh(struct remote_run *run)
{
    if (!run->over && ask_summary(run))
        host_await_summaries(run->host);
}

void remote_summarize(struct run *handle, struct run_summary *summary)
{
    struct remote_run *run = remote_of(handle);
    refresh(run);
    *summary = run->summary;
    if (!run->ended)
        summary->state = TASK_RUNNING;
}

void remote_count(struct run *handle, uint64_t counts[TASK_STATE_COUNT])
{
    struct remote_run *run = remote_of(handle);
    refresh(run);
    for (size_t state = 0; state < TASK_STATE_COUNT; state++)
        counts[state] = run->counts[state];
}

struct value remote_output(const struct run *handle, uint32_t index)
{
    const struct value_list *outputs = &remote_of(handle)->outputs;
    return index < outputs->count ? outputs->items[index] : (struct value){0};
}

struct run_failure remote_output_cause(struct run *handle, uint32_t index)
{
    const struct remote_run *run = remote_of(handle);
    if (!run->outputs.items)
        return run->summary.cause;
    return run->output_causes ? run->output_causes[index] : (struct run_failure){0};
}

uint32_t remote_task_count(const struct run *handle)
{
    return remote_of(handle)->task_count;
}

static uint32_t guilty_task(const struct remote_run *run)
{
    return run->summary.cause.path ? remote_top_of(run, run->summary.cause.path) : GRAPH_NONE;
}

static enum task_state assumed_state(const struct remote_run *run, bool guilty)
{
    if (!run->over)
        return TASK_WAITING;
    if (run->summary.state == TASK_SUCCEEDED)
        return TASK_SUCCEEDED;
    return guilty ? TASK_FAILED : TASK_CANCELLED;
}

void remote_states(struct run *handle, uint32_t first, uint32_t count, uint8_t *states)
{
    struct remote_run *run = remote_of(handle);
    const Host__Answer *answer = ask(run, HOST__QUERY_KIND__QUERY_STATES, first, count, NULL);
    const bool told = answer && answer->states.len == count;
    const uint32_t guilty = guilty_task(run);
    for (uint32_t i = 0; i < count; i++)
        states[i] = told ? MIN(answer->states.data[i], TASK_STATE_COUNT - 1)
                         : (uint8_t)assumed_state(run, first + i == guilty);
}

/* False to stop. */
static bool visit_view(struct remote_run *run, const Host__View *message, task_visitor *visit,
                       void *data)
{
    struct task_view view = {.graph = remote_locate(run, message->place),
                             .state = (enum task_state)message->state,
                             .message = *message->message ? message->message : NULL,
                             .duration = message->duration,
                             .sweep = message->n_instances == TASK_STATE_COUNT,
                             .variable_count = (uint32_t)message->n_variables};
    if (!view.graph || message->state >= TASK_STATE_COUNT || message->n_variables > GRAPH_MAX_EACH)
        return false;
    struct binding variables[GRAPH_MAX_EACH];
    struct value_list held;
    view.path = message->place->path;
    view.top = message->place->top;
    view.task = message->place->task;
    view.variables = variables;
    if (view.sweep)
        memcpy(view.instances, message->instances, sizeof view.instances);
    const bool more = parcel_take_bindings(&run->set.hosts->in, message->variables,
                                           message->n_variables, variables, &held, NULL) &&
                      visit(data, &view);
    value_list_fini(&held);
    return more;
}

static void visit_assumed(const struct remote_run *run, task_visitor *visit, void *data)
{
    const uint32_t guilty = guilty_task(run);
    uint32_t top = 0;
    vec_each (&run->parts, plan) {
        const struct graph *graph = (*plan)->units[0].graph;
        for (uint32_t task = 0; task < graph_task_count(graph); task++, top++) {
            struct short_text spare;
            const struct task_view view = {.path = graph_task_name(graph, task, &spare),
                                           .state = assumed_state(run, top == guilty),
                                           .top = top,
                                           .graph = graph,
                                           .task = task,
                                           .message =
                                               top == guilty ? run->summary.cause.message : NULL};
            if (graph_task_kind(graph, task) != TASK_EARLIER && !visit(data, &view))
                return;
        }
    }
}

void remote_visit(struct run *handle, uint64_t max_instances, task_visitor *visit, void *data)
{
    struct remote_run *run = remote_of(handle);
    const Host__Answer *answer = ask(run, HOST__QUERY_KIND__QUERY_VISIT, 0, max_instances, NULL);
    if (!answer)
        visit_assumed(run, visit, data);
    for (size_t i = 0; answer && i < answer->n_views; i++) {
        if (!visit_view(run, answer->views[i], visit, data))
            break;
    }
}

bool remote_explain(struct run *handle, const char *path, struct task_explanation *explanation,
                    task_visitor *before, task_visitor *after, void *data, struct error *error)
{
    struct remote_run *run = remote_of(handle);
    const Host__Answer *answer = ask(run, HOST__QUERY_KIND__QUERY_EXPLAIN, 0, 0, path);
    if (!answer)
        return error_set(error, ERROR_STATE, "the job's host is starting, or has gone");
    if (remote_is_refusal(answer, error))
        return false;
    *explanation =
        (struct task_explanation){(enum task_state)MIN(answer->state, TASK_STATE_COUNT - 1),
                                  (enum task_hold)MIN(answer->hold, HOLD_WORKER), answer->limit};
    task_visitor *visitors[2] = {before, after};
    for (size_t i = 0; i < answer->n_views; i++) {
        task_visitor **visit = &visitors[answer->views[i]->after != 0];
        if (*visit && !visit_view(run, answer->views[i], *visit, data))
            *visit = NULL;
    }
    return true;
}

void remote_take_spans(struct remote_run *run, const Host__Answer *answer)
{
    size_t count = 0;
    run->spans =
        answer->n_spans ? arena_array(&run->texts, struct trace_span, answer->n_spans) : NULL;
    for (size_t i = 0; run->spans && i < answer->n_spans; i++) {
        const Host__Span *span = answer->spans[i];
        const char *path = arena_text(&run->texts, span->path);
        if (path && span->top < run->task_count && span->kind >= SPAN_RUN &&
            span->kind <= SPAN_SPILL && span->place >= PLACE_WORKER && span->place <= PLACE_OTHER &&
            span->state < TASK_STATE_COUNT)
            run->spans[count++] = (struct trace_span){.path = path,
                                                      .top = span->top,
                                                      .kind = (enum span_kind)span->kind,
                                                      .place = (enum span_place)span->place,
                                                      .track = span->track,
                                                      .state = (enum task_state)span->state,
                                                      .start = span->start,
                                                      .duration = span->duration};
    }
    run->dropped_spans = answer->dropped_spans + answer->n_spans - count;
    run->span_count = count;
}

/* A host sends its spans when the run ends. */
uint64_t remote_trace(struct run *handle, span_visitor *visit, void *data)
{
    const struct remote_run *run = remote_of(handle);
    const size_t count = run->span_count;
    for (size_t i = 0; i < count && visit(data, &run->spans[i]); i++)
        continue;
    return count ? run->dropped_spans : 0;
}
