/* What the owner can see of a run. States are read while workers write them, so a view of a run
 * that goes on is no snapshot, though each state in it was true at some moment. */
#include "engine/sweep.h"

#include <inttypes.h>

#include "base/mem.h"
#include "engine/tracer.h"

/* A visit of tasks. Whoever uses one holds the run's lock. */
struct visit {
    struct run *run;
    task_visitor *visitor;
    void *data;
    struct buffer path;
    struct durations durations;
    bool stopped;
};

static bool is_stand_in(const struct frame *frame, uint32_t task)
{
    return plan_task(frame->unit, task)->kind == TASK_EARLIER;
}

static struct sweep *sweep_at(const struct frame *frame, uint32_t task)
{
    return frame->parent ? NULL : map_get(&frame->run->sweeps, MAP_ID(frame->top + task));
}

/* ---- Counts and states ---- */

/* How many instances a sweep that has yet to begin will have, as far as that is known. */
static uint64_t foreseen_instances(const struct graph *graph, uint32_t task)
{
    const struct attributes rows = graph_attributes(graph, task);
    uint64_t count = 1;
    for (uint32_t i = 0; i < rows.count; i++)
        if (rows.items[i].key == KEY_EACH_LIST || rows.items[i].key == KEY_EACH_RANGE)
            count *= rows.items[i].number;
    return count;
}

static void count_task(const struct frame *frame, uint32_t task, uint64_t counts[TASK_STATE_COUNT])
{
    const struct plan_task *planned = plan_task(frame->unit, task);
    const enum task_state state = state_in_public(frame_state(frame, task));
    if (!plan_detail(frame->unit, planned)->variable_count) {
        counts[state] += planned->kind != TASK_EARLIER;
        return;
    }
    struct sweep *sweep = sweep_at(frame, task);
    if (sweep)
        sweep_count(sweep, counts);
    else
        counts[state] += foreseen_instances(frame->unit->graph, task);
}

void run_count(struct run *run, uint64_t counts[TASK_STATE_COUNT])
{
    if (run_proxy(run)) {
        run_proxy(run)->count(run, counts);
        return;
    }
    memset(counts, 0, TASK_STATE_COUNT * sizeof *counts);
    const bool succeeded = atomic_load(&run->state) == TASK_SUCCEEDED;
    pthread_mutex_lock(&run->lock);
    vec_each (&run->parts, part) {
        const struct frame *frame = part->frame;
        if (succeeded && frame->unit->flat)
            counts[TASK_SUCCEEDED] += frame->unit->task_count;
        else
            for (uint32_t task = 0; task < frame->unit->task_count; task++)
                count_task(frame, task, counts);
    }
    pthread_mutex_unlock(&run->lock);
}

uint32_t run_task_count(const struct run *run)
{
    if (run_proxy(run))
        return run_proxy(run)->task_count(run);
    return run->task_count;
}

void run_states(struct run *run, uint32_t first, uint32_t count, uint8_t *states)
{
    if (run_proxy(run)) {
        run_proxy(run)->states(run, first, count, states);
        return;
    }
    for (uint32_t top = first; top < first + count;) {
        const struct frame *frame = run_frame_of(run, top);
        const uint32_t end = MIN(first + count, frame->top + frame->unit->task_count);
        for (; top < end; top++)
            states[top - first] = (uint8_t)state_in_public(frame_state(frame, top - frame->top));
    }
}

/* ---- Visiting ---- */

static void show(struct visit *visit, struct task_view *view)
{
    const struct failure *failure =
        view->state == TASK_FAILED ? map_get(&visit->run->failed, MAP_TEXT(view->path)) : NULL;
    view->message = failure ? failure->letter.message.failure.message : NULL;
    view->duration = durations_find(&visit->durations, view);
    visit->stopped = visit->stopped || !visit->visitor(visit->data, view);
}

static struct task_view view_task(struct visit *visit, struct frame *frame, uint32_t task)
{
    buffer_clear(&visit->path);
    site_append_path(&(struct site){frame, task, NULL}, &visit->path);
    struct task_view view = {
        .path = buffer_text(&visit->path),
        .state = state_in_public(frame_state(frame, task)),
        .top = frame_top(frame, task),
        .graph = frame->unit->graph,
        .task = task,
        .sweep = !frame->parent &&
                 plan_detail(frame->unit, plan_task(frame->unit, task))->variable_count};
    if (view.sweep)
        count_task(frame, task, view.instances);
    return view;
}

static void visit_instance(struct visit *visit, const struct sweep *sweep, struct task_view view,
                           uint64_t instance)
{
    struct value variables[GRAPH_MAX_EACH];
    struct binding bindings[GRAPH_MAX_EACH];
    const size_t length = visit->path.size;
    buffer_printf(&visit->path, "[%" PRIu64 "]", instance);
    view.path = buffer_text(&visit->path);
    view.state = atomic_load_explicit(&sweep->states[instance], memory_order_relaxed);
    if (sweep_variables(sweep, instance, variables, NULL)) {
        sweep_name_variables(sweep, variables, bindings);
        view.variables = bindings;
        view.variable_count = sweep->axis_count;
    }
    show(visit, &view);
    value_release_all(variables, sweep->axis_count);
    buffer_truncate(&visit->path, length);
}

static void visit_frame(struct visit *visit, struct frame *frame, uint64_t max_instances)
{
    for (uint32_t task = 0; task < frame->unit->task_count && !visit->stopped; task++) {
        if (is_stand_in(frame, task))
            continue;
        struct task_view view = view_task(visit, frame, task);
        show(visit, &view);
        const struct sweep *sweep = view.sweep ? sweep_at(frame, task) : NULL;
        view = (struct task_view){.top = view.top, .graph = view.graph, .task = task};
        for (uint64_t i = 0; sweep && i < MIN(sweep->total, max_instances) && !visit->stopped; i++)
            visit_instance(visit, sweep, view, i);
    }
}

void run_visit(struct run *run, uint64_t max_instances, task_visitor *visitor, void *data)
{
    if (run_proxy(run)) {
        run_proxy(run)->visit(run, max_instances, visitor, data);
        return;
    }
    struct visit visit = {.run = run, .visitor = visitor, .data = data};
    durations_init(&visit.durations, run);
    pthread_mutex_lock(&run->lock);
    vec_each (&run->parts, part)
        visit_frame(&visit, part->frame, max_instances);
    vec_each (&run->history, task)
        show(&visit, &(struct task_view){.path = task->path,
                                         .state = (enum task_state)task->state,
                                         .top = task->top,
                                         .graph = task->graph,
                                         .task = task->task});
    list_each (&run->frames, frame, struct frame, link)
        visit_frame(&visit, frame, 0);
    pthread_mutex_unlock(&run->lock);
    buffer_fini(&visit.path);
    durations_fini(&visit.durations);
}

void frame_remember(const struct frame *frame)
{
    struct run *run = frame->run;
    pthread_mutex_lock(&run->lock);
    for (uint32_t task = 0; task < frame->unit->task_count && run->history_bytes < HISTORY_BYTES;
         task++) {
        struct buffer path = {0};
        site_append_path(&(struct site){unconst(frame), task, NULL}, &path);
        run->history_bytes += path.capacity + sizeof(struct memory_of_task);
        mem_check(vec_push(&run->history, (struct memory_of_task){
                                              .path = mem_must(buffer_take(&path)),
                                              .graph = frame->unit->graph,
                                              .task = task,
                                              .top = frame->top,
                                              .state = state_in_public(frame_state(frame, task)),
                                          }));
    }
    atomic_store_explicit(&run->remembers, run->history_bytes < HISTORY_BYTES,
                          memory_order_relaxed);
    pthread_mutex_unlock(&run->lock);
}

/* ---- Explaining ---- */

static struct site behind_stand_in(struct run *run, struct frame *frame, uint32_t task)
{
    if (!is_stand_in(frame, task))
        return (struct site){frame, task, NULL};
    const struct graph *graph = frame->unit->graph;
    const uint32_t top = run_find(run, graph_text(graph, graph_task_op(graph, task).argument));
    frame = run_frame_of(run, top);
    return (struct site){frame, top - frame->top, NULL};
}

static void visit_parents(struct visit *visit, const struct site *site)
{
    const struct words parents = graph_parents(site->frame->unit->graph, site->task);
    struct map seen = {0};
    for (uint32_t i = 0; i < parents.count && !visit->stopped; i++) {
        struct map_entry *entry = mem_must(map_insert(&seen, MAP_ID(parents.items[i])));
        if (entry->number++)
            continue;
        const struct site parent = behind_stand_in(visit->run, site->frame, parents.items[i]);
        struct task_view view = view_task(visit, parent.frame, parent.task);
        show(visit, &view);
    }
    map_fini(&seen);
}

static void visit_children_in(struct visit *visit, struct frame *frame, const struct site *site)
{
    for (uint32_t task = 0; task < frame->unit->task_count && !visit->stopped; task++) {
        const struct words parents = graph_parents(frame->unit->graph, task);
        bool child = false;
        for (uint32_t i = 0; i < parents.count && !child; i++) {
            const struct site parent = behind_stand_in(visit->run, frame, parents.items[i]);
            child = parent.frame == site->frame && parent.task == site->task;
        }
        if (child) {
            struct task_view view = view_task(visit, frame, task);
            show(visit, &view);
        }
    }
}

static void visit_children(struct visit *visit, const struct site *site)
{
    if (site->frame->parent)
        visit_children_in(visit, site->frame, site);
    else
        vec_each (&visit->run->parts, part)
            visit_children_in(visit, part->frame, site);
}

/* Finds the frame whose tasks' paths begin with `prefix`, which ends in a slash. */
static struct frame *find_frame(struct visit *visit, struct span prefix)
{
    list_each (&visit->run->frames, frame, struct frame, link) {
        if (frame->unit->task_count == 0)
            continue;
        const char *path = view_task(visit, frame, 0).path;
        if (strncmp(path, prefix.data, prefix.size) == 0 && !strchr(path + prefix.size, '/'))
            return frame;
    }
    return NULL;
}

/* Sets *instance to the index that follows the task's name, or to -1. */
static bool find_site(struct visit *visit, const char *path, struct site *site, int64_t *instance)
{
    const char *slash = strrchr(path, '/'), *last = slash ? slash + 1 : path;
    const size_t length = strcspn(last, "["), rest = strlen(last + length);
    *instance = -1;
    if (rest &&
        (rest < 3 || last[length + rest - 1] != ']' ||
         !text_to_integer((struct span){last + length + 1, rest - 2}, instance) || *instance < 0))
        return false;
    char *name = mem_copy(last, length);
    *site = (struct site){.task = GRAPH_NONE};
    if (slash) {
        site->frame = find_frame(visit, (struct span){path, (size_t)(last - path)});
        if (site->frame)
            site->task = graph_find_task(site->frame->unit->graph, name);
    } else if ((site->task = run_find(visit->run, name)) != GRAPH_NONE) {
        site->frame = run_frame_of(visit->run, site->task);
        site->task -= site->frame->top;
    }
    free(name);
    return site->task != GRAPH_NONE;
}

static bool waits_for_parents(const struct site *site)
{
    const struct words parents = graph_parents(site->frame->unit->graph, site->task);
    for (uint32_t i = 0; i < parents.count; i++)
        if (!state_has_ended(frame_state(site->frame, parents.items[i])))
            return true;
    return false;
}

static bool is_waiting_outside(struct run *run, const struct site *site, int64_t instance)
{
    list_each (&run->waiting, activity, struct activity, link)
        if (activity->site.frame == site->frame && activity->site.task == site->task &&
            (instance < 0 || !activity->sweep || activity->instance == (uint64_t)instance))
            return true;
    return false;
}

static bool explain(struct run *run, const struct site *site, int64_t instance,
                    struct task_explanation *explanation)
{
    const struct plan_detail *detail = site_detail(site);
    struct sweep *sweep = instance < 0 ? NULL : sweep_at(site->frame, site->task);
    if (instance >= 0 && (!detail->variable_count || (sweep && (uint64_t)instance >= sweep->total)))
        return false;
    const enum task_state state = state_in_public(sweep ? atomic_load(&sweep->states[instance])
                                                        : frame_state(site->frame, site->task));
    *explanation = (struct task_explanation){.state = state, .limit = detail->limit};
    if (state > TASK_READY || is_waiting_outside(run, site, instance))
        explanation->hold = HOLD_NOTHING;
    else if (waits_for_parents(site))
        explanation->hold = HOLD_DEPENDENCIES;
    else if (sweep && state == TASK_WAITING && !run->ordered)
        explanation->hold = sweep_explain(sweep);
    else
        explanation->hold = gate_explain(run);
    return true;
}

static bool explain_from_history(const struct run *run, const char *path,
                                 struct task_explanation *explanation)
{
    vec_each (&run->history, task) {
        if (strcmp(task->path, path) == 0) {
            *explanation = (struct task_explanation){.state = (enum task_state)task->state};
            return true;
        }
    }
    return false;
}

bool run_explain(struct run *run, const char *path, struct task_explanation *explanation,
                 task_visitor *before, task_visitor *after, void *data, struct error *error)
{
    if (run_proxy(run))
        return run_proxy(run)->explain(run, path, explanation, before, after, data, error);
    struct visit visit = {.run = run, .visitor = before, .data = data};
    struct site site;
    int64_t instance = -1;
    pthread_mutex_lock(&run->lock);
    const bool live =
        find_site(&visit, path, &site, &instance) && explain(run, &site, instance, explanation);
    if (live && before)
        visit_parents(&visit, &site);
    visit.visitor = after;
    visit.stopped = false;
    if (live && after)
        visit_children(&visit, &site);
    const bool found = live || explain_from_history(run, path, explanation);
    pthread_mutex_unlock(&run->lock);
    buffer_fini(&visit.path);
    return found || run_refuse_unknown(run, path, ERROR_NOT_FOUND, error);
}

struct run_failure run_output_cause(struct run *run, uint32_t index)
{
    if (run_proxy(run))
        return run_proxy(run)->output_cause(run, index);
    const struct frame *frame = run->parts.items[0].frame;
    const struct graph *graph = frame->unit->graph;
    uint32_t task = graph_ref_task(graph, graph->outputs.items[index].ref);
    while (task != GRAPH_NONE && frame_state(frame, task) == TASK_SKIPPED) {
        const struct words parents = graph_parents(graph, task);
        task = GRAPH_NONE;
        for (uint32_t i = 0; i < parents.count && task == GRAPH_NONE; i++) {
            const uint8_t state = frame_state(frame, parents.items[i]);
            if (state == TASK_FAILED || state == TASK_SKIPPED)
                task = parents.items[i];
        }
    }
    for (const struct failure *failure = run->failures; failure; failure = failure->next)
        if (failure->letter.message.top == task)
            return failure->letter.message.failure;
    return (struct run_failure){0};
}
