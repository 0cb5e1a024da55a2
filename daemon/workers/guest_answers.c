/* What a host tells the daemon about a run when it is asked, and at the run's end. */
#include "base/mem.h"
#include "engine/trace.h"
#include "workers/inside.h"

struct views {
    struct guest *guest;
    VEC(Host__View *) messages;
    VEC(struct value) held; /* a view's variables last only for its visit */
};

static bool add_view(void *data, const struct task_view *task)
{
    struct views *views = data;
    struct parcel *parcel = &views->guest->inside->out;
    Host__View *view = mem_must(arena_new(&parcel->arena, Host__View));
    host__view__init(view);
    view->place = guest_place(views->guest, task->graph, task->task, task->top, task->path);
    view->state = task->state;
    view->duration = task->duration;
    if (task->message)
        view->message = mem_must(arena_text(&parcel->arena, task->message));
    if (task->sweep) {
        view->n_instances = TASK_STATE_COUNT;
        view->instances = memcpy(parcel_array(parcel, uint64_t, TASK_STATE_COUNT), task->instances,
                                 sizeof task->instances);
    }
    for (uint32_t i = 0; i < task->variable_count; i++)
        mem_check(vec_push(&views->held, value_retain(task->variables[i].value)));
    view->n_variables = task->variable_count;
    if (task->variable_count)
        view->variables = parcel_put_bindings(parcel, task->variables, task->variable_count);
    mem_check(vec_push(&views->messages, view));
    return true;
}

static bool add_later_view(void *data, const struct task_view *task)
{
    struct views *views = data;
    add_view(views, task);
    vec_last(&views->messages)->after = true;
    return true;
}

static void put_summary(struct guest *guest, Host__Answer *answer)
{
    struct parcel *parcel = &guest->inside->out;
    struct run_summary summary;
    run_summarize(guest->run, &summary);
    summary.stats.copied_bytes += guest->copied_bytes + parcel->enclosures.copied;
    answer->state = summary.state;
    answer->cause = summary.cause.path ? parcel_put_failure(parcel, summary.cause) : NULL;
    answer->n_stats = HOST_STAT_COUNT;
    answer->stats = parcel_array(parcel, uint64_t, HOST_STAT_COUNT);
    stats_to_numbers(&summary.stats, answer->stats);
    answer->n_counts = TASK_STATE_COUNT;
    answer->counts = parcel_array(parcel, uint64_t, TASK_STATE_COUNT);
    run_count(guest->run, answer->counts);
}

struct spans {
    struct arena *arena;
    VEC(Host__Span *) messages;
};

static bool add_span(void *data, const struct trace_span *span)
{
    struct spans *spans = data;
    Host__Span *message = mem_must(arena_new(spans->arena, Host__Span));
    host__span__init(message);
    message->path = mem_must(arena_text(spans->arena, span->path));
    message->top = span->top;
    message->kind = span->kind;
    message->place = span->place;
    message->track = span->track;
    message->state = span->state;
    message->start = span->start;
    message->duration = span->duration;
    mem_check(vec_push(&spans->messages, message));
    return true;
}

void guest_send_end(struct guest *guest)
{
    struct parcel *parcel = &guest->inside->out;
    const uint32_t count = guest->parts.items[0]->units[0].output_count;
    struct value *outputs = parcel_array(parcel, struct value, count);
    Host__Answer answer = HOST__ANSWER__INIT;
    answer.n_outputs = answer.n_output_causes = count;
    answer.output_causes = parcel_array(parcel, Host__Failure *, count);
    for (uint32_t i = 0; i < count; i++) {
        outputs[i] = run_output(guest->run, i);
        answer.output_causes[i] = parcel_put_failure(
            parcel, outputs[i].type ? (struct run_failure){0} : run_output_cause(guest->run, i));
    }
    answer.outputs = parcel_put_values(parcel, outputs, count);
    put_summary(guest, &answer);
    struct spans spans = {.arena = &parcel->arena};
    answer.dropped_spans = guest->traced ? run_trace(guest->run, add_span, &spans) : 0;
    answer.spans = spans.messages.items;
    answer.n_spans = spans.messages.count;
    guest->inside->running--;
    guest->inside->streak++;
    inside_send(guest->inside, guest->id, HOST__EVENT__EVENT_ENDED, &answer);
    vec_fini(&spans.messages);
}

static bool add(struct guest *guest, const Host__Query *query, struct error *error)
{
    struct plan *plan = guest->inside->plans[query->plan];
    if (!plan) {
        *error = guest->inside->plan_error;
        return false;
    }
    if (query->kind == HOST__QUERY_KIND__QUERY_CHECK_ADD)
        return run_check_add(guest->run, plan, error);
    if (!run_add(guest->run, plan, error))
        return false;
    guest_add_part(guest, plan);
    return true;
}

static bool explain(struct views *views, const char *path, Host__Answer *answer,
                    struct error *error)
{
    struct task_explanation explanation;
    if (!run_explain(views->guest->run, path, &explanation, add_view, add_later_view, views, error))
        return false;
    answer->state = explanation.state;
    answer->hold = explanation.hold;
    answer->limit = explanation.limit;
    return true;
}

void guest_answer(struct guest *guest, const Host__Query *query)
{
    struct views views = {.guest = guest};
    Host__Answer answer = HOST__ANSWER__INIT;
    struct error error;
    bool good = true;
    if (query->kind == HOST__QUERY_KIND__QUERY_SUMMARY) {
        put_summary(guest, &answer);
    } else if (query->kind == HOST__QUERY_KIND__QUERY_STATES) {
        answer.states.len = query->count;
        answer.states.data = parcel_array(&guest->inside->out, uint8_t, query->count);
        run_states(guest->run, query->first, (uint32_t)query->count, answer.states.data);
    } else if (query->kind == HOST__QUERY_KIND__QUERY_VISIT) {
        run_visit(guest->run, query->count, add_view, &views);
    } else if (query->kind == HOST__QUERY_KIND__QUERY_EXPLAIN) {
        good = explain(&views, query->path, &answer, &error);
    } else {
        good = add(guest, query, &error);
    }
    answer.views = views.messages.items;
    answer.n_views = views.messages.count;
    if (!good) {
        answer.error_code = error.code;
        answer.error = error.message;
    }
    if (query->kind == HOST__QUERY_KIND__QUERY_SUMMARY)
        inside_send(guest->inside, guest->id, HOST__EVENT__EVENT_SUMMARY, &answer);
    else if (query->kind != HOST__QUERY_KIND__QUERY_ADD_AGAIN)
        inside_send(guest->inside, guest->id, HOST__EVENT__EVENT_ANSWER, &answer);
    else if (!good)
        inside_leave(error.message);
    value_release_all(views.held.items, views.held.count);
    vec_fini(&views.held);
    vec_fini(&views.messages);
}
