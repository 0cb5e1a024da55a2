/* What the owner can see of a run. States are read while workers write them, so a view of a run
 * that goes on is no snapshot, though each state in it was true at some moment. */
#include "engine/inspect.h"

#include <inttypes.h>

#include "base/mem.h"
#include "engine/offload.h"

/* A sweep inside a call shows this many instances, and beyond them those that are running. */
enum {
    INNER_INSTANCES = 1000
};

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
    memset(counts, 0, TASK_STATE_COUNT * sizeof *counts);
    const bool succeeded = atomic_load(&run->state) == TASK_SUCCEEDED;
    pthread_mutex_lock(&run->lock);
    vec_each (&run->parts, part) {
        const struct frame *frame = part->frame;
        if (succeeded && frame->unit->flat)
            counts[TASK_SUCCEEDED] += frame->unit->task_count;
        else if (frame->unit->walkable)
            for (uint32_t task = 0; task < frame->unit->task_count; task++)
                counts[state_in_public(frame_state(frame, task))]++;
        else
            for (uint32_t task = 0; task < frame->unit->task_count; task++)
                count_task(frame, task, counts);
    }
    pthread_mutex_unlock(&run->lock);
}

uint32_t run_task_count(const struct run *run)
{
    return run->task_count;
}

void run_states(struct run *run, uint32_t first, uint32_t count, uint8_t *states)
{
    for (uint32_t top = first; top < first + count;) {
        const struct frame *frame = run_frame_of(run, top);
        const uint32_t end = MIN(first + count, frame->top + frame->unit->task_count);
        for (; top < end; top++)
            states[top - first] = (uint8_t)state_in_public(frame_state(frame, top - frame->top));
    }
}

/* ---- Visiting ---- */

void visit_show(struct visit *visit, struct task_view *view)
{
    const struct failure *failure =
        view->state == TASK_FAILED ? map_get(&visit->run->failed, MAP_TEXT(view->path)) : NULL;
    view->message = failure ? failure->letter.message.failure.message : NULL;
    view->duration = durations_find(&visit->durations, view);
    visit->stopped = visit->stopped || !visit->visitor(visit->data, view);
}

struct task_view visit_view(struct visit *visit, struct frame *frame, uint32_t task)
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
                           uint64_t instance, bool inner)
{
    struct value variables[GRAPH_MAX_EACH];
    struct binding bindings[GRAPH_MAX_EACH];
    const size_t length = visit->path.size;
    buffer_printf(&visit->path, "[%" PRIu64 "]", instance);
    view.path = buffer_text(&visit->path);
    view.state = atomic_load_explicit(&sweep->states[instance], memory_order_relaxed);
    const uint32_t axes = inner ? 0 : sweep->axis_count;
    if (axes && sweep_variables(sweep, instance, variables, NULL)) {
        sweep_name_variables(sweep, variables, bindings);
        view.variables = bindings;
        view.variable_count = sweep->axis_count;
    }
    visit_show(visit, &view);
    value_release_all(variables, axes);
    buffer_truncate(&visit->path, length);
}

static void visit_frame(struct visit *visit, struct frame *frame, uint64_t max_instances)
{
    for (uint32_t task = 0; task < frame->unit->task_count && !visit->stopped; task++) {
        if (is_stand_in(frame, task))
            continue;
        struct task_view view = visit_view(visit, frame, task);
        visit_show(visit, &view);
        const struct sweep *sweep = view.sweep || frame->parent ? sweep_at(frame, task) : NULL;
        view = (struct task_view){.top = view.top, .graph = view.graph, .task = task};
        for (uint64_t i = 0; sweep && i < MIN(sweep->total, max_instances) && !visit->stopped; i++)
            if (!frame->parent || i < INNER_INSTANCES || sweep->states[i] == TASK_RUNNING)
                visit_instance(visit, sweep, view, i, frame->parent != NULL);
    }
}

void visit_remembered(struct visit *visit, const struct memory_of_task *task)
{
    visit_show(visit, &(struct task_view){.path = task->path,
                                          .state = (enum task_state)task->state,
                                          .top = task->top,
                                          .graph = task->graph,
                                          .task = task->task});
}

static void visit_inner(struct visit *visit, uint64_t max_instances)
{
    struct run *run = visit->run;
    vec_each (&run->history, task)
        visit_remembered(visit, task);
    list_each (&run->frames, frame, struct frame, link)
        visit_frame(visit, frame, max_instances);
    list_each (&run->offloads.out, offload, struct offload, link)
        vec_each (&offload->rows, task)
            visit_remembered(visit, task);
}

void run_visit(struct run *run, uint64_t max_instances, task_visitor *visitor, void *data)
{
    struct visit visit = {.run = run, .visitor = visitor, .data = data};
    durations_init(&visit.durations, run);
    pthread_mutex_lock(&run->lock);
    vec_each (&run->parts, part)
        visit_frame(&visit, part->frame, max_instances);
    visit_inner(&visit, max_instances);
    pthread_mutex_unlock(&run->lock);
    buffer_fini(&visit.path);
    durations_fini(&visit.durations);
}

void run_visit_inner(struct run *run, task_visitor *visitor, void *data)
{
    struct visit visit = {.run = run, .visitor = visitor, .data = data};
    pthread_mutex_lock(&run->lock);
    visit_inner(&visit, UINT64_MAX);
    pthread_mutex_unlock(&run->lock);
    buffer_fini(&visit.path);
}

/* ---- The history ---- */

/* Under the lock. Takes the path. */
static void add_to_history(struct run *run, struct memory_of_task task)
{
    run->history_bytes += strlen(task.path) + 1 + 2 * sizeof task; /* malloc has its share */
    mem_check(vec_push(&run->history, task));
    atomic_store_explicit(&run->remembers, run->history_bytes < HISTORY_BYTES,
                          memory_order_relaxed);
}

static void remember(const struct frame *frame, uint32_t task, struct buffer *path, uint8_t state)
{
    add_to_history(frame->run, (struct memory_of_task){.path = mem_text(buffer_text(path)),
                                                       .graph = frame->unit->graph,
                                                       .task = task,
                                                       .top = frame->top,
                                                       .state = state_in_public(state)});
    buffer_fini(path);
}

void run_remember(struct run *run, struct memory_of_task *tasks, size_t count)
{
    if (count == 0)
        return;
    pthread_mutex_lock(&run->lock);
    for (size_t i = 0; i < count && run->history_bytes < HISTORY_BYTES; i++) {
        add_to_history(run, tasks[i]);
        tasks[i].path = NULL;
    }
    pthread_mutex_unlock(&run->lock);
}

void frame_remember(const struct frame *frame)
{
    struct run *run = frame->run;
    pthread_mutex_lock(&run->lock);
    for (uint32_t task = 0; task < frame->unit->task_count && run->history_bytes < HISTORY_BYTES;
         task++) {
        struct buffer path = {0};
        site_append_path(&(struct site){unconst(frame), task, NULL}, &path);
        remember(frame, task, &path, frame_state(frame, task));
    }
    pthread_mutex_unlock(&run->lock);
}

void sweep_remember(const struct sweep *sweep)
{
    const struct site *site = &sweep->task->site;
    struct run *run = site->frame->run;
    pthread_mutex_lock(&run->lock);
    map_remove(&run->sweeps, INNER_SWEEP_KEY(site->frame, site->task));
    for (uint64_t i = 0;
         i < MIN(sweep->total, INNER_INSTANCES) && run->history_bytes < HISTORY_BYTES; i++) {
        struct buffer path = {0};
        site_append_path(site, &path);
        buffer_printf(&path, "[%" PRIu64 "]", i);
        remember(site->frame, site->task, &path, sweep->states[i]);
    }
    pthread_mutex_unlock(&run->lock);
}
