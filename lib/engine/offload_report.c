/* What a worker process's reports do to the run. They are checked like a client's requests. */
#include "engine/offload.h"

#include "base/mem.h"
#include "engine/chain.h"
#include "engine/inspect.h"
#include "engine/parts.h"
#include "engine/tape.h"
#include "engine/task.h"

static bool all_between(struct span states, uint8_t least, uint8_t most)
{
    bool fine = true;
    for (size_t i = 0; i < states.size; i++)
        fine &= (uint8_t)states.data[i] >= least && (uint8_t)states.data[i] <= most;
    return fine;
}

/* The top-level task of something inside the work, or GRAPH_NONE if the worker named none. */
static uint32_t top_of(const struct offload *offload, uint32_t reported)
{
    const struct frame *frame = offload->frame;
    if (frame->parent || (offload->activity && offload->work.kind != WORK_CHAIN))
        return frame_top(frame, offload->work.task);
    return reported - frame->top < frame->unit->task_count ? reported : GRAPH_NONE;
}

/* ---- Stats, spans and failures ---- */

static void take_stats(const struct offload *offload, const struct run_stats *stats)
{
    struct run *run = offload->frame->run;
    run_stats_add(&run->offloads.stats, stats);
    if (!offload->activity && stats->dispatch > DISPATCH_AUTO && stats->dispatch <= DISPATCH_LANES)
        atomic_store(&run->dispatched, (uint8_t)stats->dispatch);
}

static bool take_spans(const struct offload *offload, const struct work_report *report)
{
    struct tracer *tracer = offload->frame->run->tracer;
    for (size_t i = 0; tracer && i < report->span_count; i++) {
        struct trace_span span = report->spans[i];
        span.top = top_of(offload, span.top);
        if (span.top == GRAPH_NONE || span.kind < SPAN_RUN || span.kind > SPAN_SPILL ||
            span.place < PLACE_WORKER || span.place > PLACE_OTHER || span.track > UINT16_MAX ||
            span.state >= TASK_STATE_COUNT)
            return false;
        tracer_import(tracer, &span);
    }
    if (tracer)
        tracer_count_dropped(tracer, report->dropped_spans);
    return true;
}

static bool take_failures(const struct offload *offload, const struct work_report *report)
{
    struct run *run = offload->frame->run;
    for (size_t i = 0; i < report->failure_count; i++) {
        const struct work_failure *failure = &report->failures[i];
        const uint32_t top = top_of(offload, failure->top);
        if (top == GRAPH_NONE || !*failure->path || strlen(failure->path) >= FAILURE_PATH_SIZE ||
            strlen(failure->message) >= ERROR_MESSAGE_SIZE)
            return false;
        run_fail_at(run, (struct run_failure){failure->path, failure->message, false}, top, false);
    }
    if (report->stop > STOP_ABORTED)
        return false;
    if (report->stop > offload->work.control.stop)
        run_stop(run, report->stop);
    return true;
}

/* ---- The tasks inside ---- */

/* A sweep that runs in the worker has a twin here, which makes no instances and is only looked at.
 * For a whole graph, the report has the lists that would have been the task's operands. */
static struct sweep *make_twin(const struct offload *offload, const struct work_sweep *reported)
{
    if (offload->activity)
        return sweep_create_twin(offload->activity);
    struct activity *task =
        mem_must(activity_create(&(struct site){offload->frame, reported->task, NULL}));
    const struct attributes rows = graph_attributes(offload->frame->unit->graph, reported->task);
    uint32_t position = site_task(&task->site)->input_count, list = 0;
    for (uint32_t i = 0; i < rows.count; i++) {
        if (rows.items[i].key == KEY_EACH_FROM && list < reported->list_count)
            task->operands[position] = value_retain(reported->lists[list++]);
        position += plan_row_is_operand(&rows.items[i]);
    }
    struct sweep *sweep = sweep_create_twin(task);
    activity_destroy(task);
    return sweep;
}

static bool set_instances(struct sweep *twin, struct span states)
{
    if (states.size != twin->total)
        return false;
    uint64_t counts[TASK_STATE_COUNT] = {0};
    for (size_t i = 0; i < states.size; i++)
        counts[(uint8_t)states.data[i]]++;
    memcpy((void *)twin->states, states.data, states.size);
    memcpy(twin->ended, counts, sizeof counts);
    twin->made = twin->total - counts[TASK_WAITING];
    twin->live = counts[TASK_READY] + counts[TASK_RUNNING];
    atomic_store(&twin->running, (int64_t)counts[TASK_RUNNING]);
    return true;
}

static void discard_twin(struct sweep *twin, const struct site *site)
{
    struct run *run = site->frame->run;
    pthread_mutex_lock(&run->lock);
    if (site->frame->parent)
        map_remove(&run->sweeps, INNER_SWEEP_KEY(site->frame, site->task));
    else
        map_remove(&run->sweeps, MAP_ID(frame_top(site->frame, site->task)));
    pthread_mutex_unlock(&run->lock);
    atomic_fetch_sub(&run->live_tasks, twin->total);
    sweep_destroy(twin);
}

static struct sweep *twin_of(const struct offload *offload, uint32_t task)
{
    if (offload->activity)
        return offload->activity->instances;
    pthread_mutex_lock(&offload->frame->run->lock);
    struct sweep *sweep = sweep_at(offload->frame, task);
    pthread_mutex_unlock(&offload->frame->run->lock);
    return sweep;
}

static bool take_sweep(const struct offload *offload, const struct work_sweep *reported)
{
    const struct plan_unit *unit = offload->frame->unit;
    const uint32_t task = reported->task;
    if ((offload->activity ? task != offload->work.task : task >= unit->task_count) ||
        !plan_detail(unit, plan_task(unit, task))->variable_count ||
        !all_between(reported->states, TASK_WAITING, TASK_SKIPPED))
        return false;
    struct sweep *sweep = twin_of(offload, task);
    if (!sweep)
        sweep = make_twin(offload, reported);
    /* Without memory for a twin, its instances are only not shown. */
    return !sweep || set_instances(sweep, reported->states);
}

static bool take_rows(struct offload *offload, const struct work_report *report)
{
    const struct plan *plan = offload->work.plan;
    offload_clear_rows(offload);
    for (const struct work_row *row = report->rows; row < report->rows + report->row_count; row++) {
        const uint32_t top = top_of(offload, row->top);
        if (top == GRAPH_NONE || row->graph >= plan->unit_count || row->state >= TASK_STATE_COUNT ||
            row->task >= plan->units[row->graph].task_count)
            return false;
        mem_check(vec_push(&offload->rows, (struct memory_of_task){
                                               mem_text(row->path), plan->units[row->graph].graph,
                                               row->task, top, (uint8_t)row->state}));
    }
    return true;
}

static bool take_states(const struct offload *offload, const struct work_report *report)
{
    struct frame *frame = offload->frame;
    const uint32_t count = frame->unit->task_count;
    const bool last = report->state != TASK_RUNNING;
    if (report->states.size == 0 && report->state == TASK_SUCCEEDED) {
        memset((void *)frame->states, TASK_SUCCEEDED, count);
        return true;
    }
    if (report->states.size != count ||
        !all_between(report->states, last ? TASK_SUCCEEDED : TASK_WAITING, TASK_LEFT_OUT))
        return false;
    memcpy((void *)frame->states, report->states.data, count);
    return true;
}

static bool is_unfinished(const struct sweep *twin)
{
    return twin && (twin->made < twin->total || twin->live > 0);
}

/* Work that was sent again after its process had died may end without reaching a sweep that the
 * first process had reported on. */
static void discard_unfinished_twins(const struct offload *offload)
{
    struct frame *frame = offload->frame;
    struct activity *activity = offload->activity;
    if (activity && is_unfinished(activity->instances)) {
        discard_twin(activity->instances, &activity->site);
        activity->instances = NULL;
    }
    if (activity || frame->unit->walkable)
        return;
    for (uint32_t task = 0; task < frame->unit->task_count; task++)
        if (plan_detail(frame->unit, plan_task(frame->unit, task))->variable_count &&
            is_unfinished(twin_of(offload, task)))
            discard_twin(twin_of(offload, task), &(struct site){frame, task, NULL});
}

static bool take_tasks(struct offload *offload, const struct work_report *report)
{
    for (size_t i = 0; i < report->sweep_count; i++)
        if (!take_sweep(offload, &report->sweeps[i]))
            return false;
    if (report->state != TASK_RUNNING)
        discard_unfinished_twins(offload);
    return take_rows(offload, report) && (offload->activity || take_states(offload, report));
}

/* ---- Chains ---- */

/* Shows `count` of its tasks as succeeded, the next in the given state, and the rest as waiting. */
static void show_chain(const struct offload *offload, uint32_t count, uint8_t next)
{
    uint32_t task = offload->work.task;
    for (uint32_t i = 0; i < offload->work.length; i++) {
        frame_set_state(offload->frame, task,
                        i < count    ? TASK_SUCCEEDED
                        : i == count ? next
                                     : TASK_WAITING);
        task = chain_next(offload->frame->unit, task);
    }
}

/* Ends the tasks that have passed, and gives an activity of the next in place of the first one's.
 */
static struct activity *pass_along(struct activity *first, uint32_t passed)
{
    struct site site = {first->site.frame, first->site.task, NULL};
    activity_destroy(first);
    for (uint32_t i = 0; i < passed; i++) {
        task_conclude(site.frame, site.task, TASK_SUCCEEDED);
        site.task = chain_next(site.frame->unit, site.task);
    }
    struct activity *activity = mem_must(activity_create(&site));
    activity->caught_whole = true;
    return activity;
}

/* ---- Ending ---- */

static void set_going(struct run *run, struct pool_item item)
{
    struct executor *executor = executor_borrow(run);
    executor_defer(executor, item);
    executor_drain(executor);
}

static void end_graph(struct frame *frame, const struct work_report *report)
{
    const struct plan_unit *unit = frame->unit;
    for (uint32_t i = 0; i < MIN(report->value_count, unit->output_count); i++)
        if (operand_kind(unit->outputs[i]) == OPERAND_SLOT && unit->outputs[i] >= unit->param_count)
            frame_set_param(frame, unit->outputs[i], value_retain(report->values[i]));
    if (report->states.size && memchr(report->states.data, TASK_CANCELLED, report->states.size))
        frame_mark(frame, MARK_CANCELLED);
    for (uint32_t task = 0; frame_marks(frame) & MARK_FOLLOWED && task < unit->task_count; task++)
        parts_conclude(frame, task, frame_state(frame, task));
    set_going(frame->run, item_make(ITEM_END, frame, 0, 0));
}

static void end_activity(struct activity *activity, enum work_kind kind,
                         const struct work_report *report)
{
    activity->state = report->state;
    if (kind == WORK_GRADIENT) {
        activity->state = gradient_accept(&activity->site, report);
        activity_go_on(activity, activity->after_kernel);
        return;
    }
    if (kind >= WORK_TASK) {
        activity->noted = true;
        activity->after_kernel = activity_finish;
        if (activity->instances)
            sweep_end(activity->instances);
    } else if (report->state == TASK_FAILED) {
        activity_set_failure(activity, report->message);
    }
    const uint32_t count = report->state == TASK_SUCCEEDED ? report->value_count : 0;
    for (uint32_t i = 0; i < MIN(count, activity->output_count); i++) {
        value_release(&activity->outputs[i]);
        activity->outputs[i] = value_retain(report->values[i]);
    }
    activity_go_on(activity, offload_budget_outputs);
}

static bool may_end_as(const struct offload *offload, const struct work_report *report)
{
    const struct work *work = &offload->work;
    const struct run *run = offload->frame->run;
    if (report->state == TASK_CANCELLED)
        return run_stops(run, STOP_NONE);
    if (report->state == TASK_FAILED)
        return work_is_one_kernel(work) ? strlen(report->message) < ERROR_MESSAGE_SIZE
                                        : atomic_load(&run->failure_count) > 0;
    return report->state == TASK_SUCCEEDED ||
           (report->state == TASK_LEFT_OUT && work->kind == WORK_TASK);
}

bool work_report(struct work *work, const struct work_report *report)
{
    struct offload *offload = container_of(work, struct offload, work);
    struct frame *frame = offload->frame;
    struct activity *activity = offload->activity;
    const enum work_kind kind = work->kind;
    const bool last = report->state != TASK_RUNNING;
    take_stats(offload, &report->stats);
    if (kind == WORK_CHAIN &&
        (report->passed >= work->length ||
         (report->state == TASK_SUCCEEDED && report->passed + 1 < work->length)))
        return false;
    if (!take_spans(offload, report) ||
        (!work_is_one_kernel(work) && !take_failures(offload, report)) ||
        (last && !may_end_as(offload, report)) ||
        (!work_is_one_kernel(work) && (last || report->has_tasks) && !take_tasks(offload, report)))
        return false;
    if (!last) {
        if (kind == WORK_CHAIN)
            show_chain(offload, report->passed, TASK_RUNNING);
        else if (activity)
            activity_show(activity, TASK_RUNNING);
        return true;
    }
    run_remember(frame->run, offload->rows.items, offload->rows.count);
    /* Progress may have shown more than this, if its process died and the next one got less far. */
    if (kind == WORK_CHAIN)
        show_chain(offload, report->passed, TASK_RUNNING);
    offload_destroy(offload);
    if (kind == WORK_CHAIN)
        activity = pass_along(activity, report->passed);
    if (activity)
        end_activity(activity, kind, report);
    else
        end_graph(frame, report);
    return true;
}

/* ---- Giving back ---- */

/* A graph that has been stopped keeps the tasks that had ended, as nothing will run them again. */
static void resume_graph(struct frame *frame)
{
    struct run *run = frame->run;
    const bool stopped = run_stops(run, STOP_NONE);
    for (uint32_t task = 0; task < frame->unit->task_count; task++) {
        const uint8_t state = frame_state(frame, task);
        if (stopped && state_has_ended(state)) {
            task_mark_frame(frame, state);
            continue;
        }
        frame_set_state(frame, task, TASK_WAITING);
        struct sweep *twin = frame->unit->walkable ? NULL : sweep_at(frame, task);
        if (twin)
            discard_twin(twin, &(struct site){frame, task, NULL});
    }
    mem_check(plan_links(frame->unit));
    if (run->tracer)
        tracer_enter(NULL, frame);
    frame_open(NULL, frame, NULL, 0);
}

void work_give_back(struct work *work)
{
    struct offload *offload = container_of(work, struct offload, work);
    struct frame *frame = offload->frame;
    struct activity *activity = offload->activity;
    atomic_store(&frame->run->offloads.whole, false);
    if (work->kind == WORK_CHAIN)
        show_chain(offload, 0, TASK_READY);
    offload_destroy(offload);
    if (!activity) {
        resume_graph(frame);
        return;
    }
    if (activity->instances)
        discard_twin(activity->instances, &activity->site);
    activity->instances = NULL;
    activity_go_on(activity, activity_begin);
}
