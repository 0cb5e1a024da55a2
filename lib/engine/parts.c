#include "engine/parts.h"

#include <inttypes.h>

#include "base/mem.h"
#include "engine/files.h"
#include "engine/replay.h"
#include "engine/sweep.h"

/* ---- Finding tasks ---- */

struct frame *run_frame_of(const struct run *run, uint32_t top)
{
    size_t low = 0, high = run->parts.count;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        *(run->parts.items[middle].frame->top <= top ? &low : &high) = middle;
    }
    return run->parts.items[low].frame;
}

uint32_t run_find(const struct run *run, const char *name)
{
    const struct map_entry *entry = map_find(&run->added, MAP_TEXT(name));
    if (entry)
        return (uint32_t)entry->number;
    const uint32_t task = graph_find_task(run->parts.items[0].frame->unit->graph, name);
    int64_t top = 0;
    if (task != GRAPH_NONE || name[0] != '#' || !text_to_integer(span_of(name + 1), &top) ||
        top < 0 || top >= run->task_count)
        return task;
    const struct frame *frame = run_frame_of(run, (uint32_t)top);
    const bool stand_in = plan_task(frame->unit, (uint32_t)top - frame->top)->kind == TASK_EARLIER;
    return stand_in ? GRAPH_NONE : (uint32_t)top;
}

static const char *earlier_name(const struct graph *graph, uint32_t task)
{
    const struct graph_op op = graph_task_op(graph, task);
    return op.kind == TASK_EARLIER ? graph_text(graph, op.argument) : NULL;
}

/* ---- Stand-ins ---- */

static struct site original_of(const struct activity *stand_in)
{
    struct run *run = activity_run(stand_in);
    const struct site *site = &stand_in->site;
    pthread_mutex_lock(&run->lock);
    const uint32_t top = run_find(run, earlier_name(site->frame->unit->graph, site->task));
    struct frame *frame = run_frame_of(run, top);
    pthread_mutex_unlock(&run->lock);
    return (struct site){frame, top - frame->top, NULL};
}

static void fetch_output(struct executor *executor, struct activity *stand_in,
                         const struct site *original)
{
    struct run *run = activity_run(stand_in);
    pthread_mutex_lock(&run->lock);
    const struct sweep *sweep =
        map_get(&run->sweeps, MAP_ID(original->frame->top + original->task));
    pthread_mutex_unlock(&run->lock);
    stand_in->number = sweep ? sweep->total : 0;
    if (!sweep || sweep->total) {
        effect_hand_out(executor, stand_in, EFFECT_OUTPUT, activity_settle);
        return;
    }
    const bool made = value_join(stand_in->outputs, NULL, 0, &executor->error);
    activity_end(executor, stand_in, made ? TASK_SUCCEEDED : TASK_FAILED);
}

static void take_result(struct executor *executor, struct activity *stand_in)
{
    const struct site original = original_of(stand_in);
    const struct plan_task *source = site_task(&original), *planned = site_task(&stand_in->site);
    const struct run *run = activity_run(stand_in);
    stand_in->state = atomic_load(&original.frame->states[original.task]);
    stand_in->noted = stand_in->state == TASK_FAILED;
    const uint32_t *readers = stand_in->site.frame->unit->readers + planned->slot;
    const uint32_t count = run->keeps_values ? MIN(source->slot_count, planned->slot_count) : 0;
    for (uint32_t i = 0; i < count; i++)
        if (readers[i])
            stand_in->outputs[i] = value_retain(original.frame->values[source->slot + i]);
    if (stand_in->state == TASK_SUCCEEDED && source->kind == TASK_RUN && readers[0] &&
        stand_in->outputs[0].type == VALUE_NONE && !run->dry_run)
        fetch_output(executor, stand_in, &original);
    else
        activity_settle(executor, stand_in);
}

/* The stand-in counts itself and then reads the state, and parts_conclude() does the reverse, both
 * sequentially consistent. So at least one sees the other, and the lock lets only one act. */
void parts_follow(struct executor *executor, struct activity *stand_in)
{
    struct run *run = activity_run(stand_in);
    const struct site original = original_of(stand_in);
    pthread_mutex_lock(&run->lock);
    atomic_fetch_add(&run->stand_ins, 1);
    const bool ended = state_has_ended(atomic_load(&original.frame->states[original.task]));
    if (ended) {
        atomic_fetch_sub(&run->stand_ins, 1);
    } else {
        struct map_entry *entry =
            mem_must(map_insert(&run->followers, MAP_ID(original.frame->top + original.task)));
        stand_in->then = take_result;
        stand_in->next_follower = entry->value;
        entry->value = stand_in;
    }
    pthread_mutex_unlock(&run->lock);
    if (ended)
        take_result(executor, stand_in);
}

void parts_conclude(struct frame *frame, uint32_t task, uint8_t state)
{
    struct run *run = frame->run;
    atomic_store(&frame->states[task], state);
    if (!replay_has_caught_up(run))
        replay_pass_task(run, frame->top + task);
    if (atomic_load(&run->stand_ins) == 0)
        return;
    pthread_mutex_lock(&run->lock);
    struct activity *follower = map_remove(&run->followers, MAP_ID(frame->top + task));
    pthread_mutex_unlock(&run->lock);
    for (struct activity *next; follower; follower = next) {
        next = follower->next_follower;
        atomic_fetch_sub(&run->stand_ins, 1);
        activity_resume(follower);
    }
}

/* ---- Adding ---- */

bool run_refuse_unknown(const struct run *run, const char *name, enum error_code code,
                        struct error *error)
{
    struct nearest nearest = {.wrong = name};
    vec_each (&run->parts, part)
        graph_offer_names(part->frame->unit->graph, &nearest);
    return error_set(error, code, "the job has no task \"%s\"%s", name, nearest_hint(&nearest));
}

static bool check_stand_in(const struct run *run, const struct plan_unit *unit, uint32_t task,
                           struct error *error)
{
    const char *name = earlier_name(unit->graph, task);
    const uint32_t top = run_find(run, name);
    if (top == GRAPH_NONE)
        return run_refuse_unknown(run, name, ERROR_INVALID, error);
    const struct frame *frame = run_frame_of(run, top);
    const struct plan_task *source = plan_task(frame->unit, top - frame->top);
    const struct plan_task *planned = plan_task(unit, task);
    if (planned->slot_count > MAX(source->slot_count, 1))
        return error_set(error, ERROR_INVALID, "the task \"%s\" has no output %u", name,
                         planned->slot_count - 1);
    return true;
}

bool run_check_reads_no_kernel(struct run *run, const struct plan *plan, struct error *error)
{
    const struct plan_unit *unit = &plan->units[0];
    for (uint32_t task = 0; task < unit->task_count; task++) {
        const char *name = earlier_name(unit->graph, task);
        const uint32_t top = name ? run_find(run, name) : GRAPH_NONE;
        const struct frame *frame = top == GRAPH_NONE ? NULL : run_frame_of(run, top);
        if (!frame || plan_task(frame->unit, top - frame->top)->kind == TASK_RUN)
            continue;
        const struct plan_task *planned = plan_task(unit, task);
        for (uint32_t i = 0; i < planned->slot_count; i++)
            if (unit->readers[planned->slot + i])
                return error_set(error, ERROR_STATE,
                                 "the value of \"%s\" is not kept; submit the job with --open",
                                 name);
    }
    return true;
}

/* The run's parameter of that name, or NULL. */
static const struct value *inherited(const struct run *run, const struct graph *graph, uint32_t i)
{
    const struct frame *top = run->parts.items[0].frame;
    const uint32_t ref =
        graph_find(top->unit->graph, graph_text(graph, graph->params.items[i].name));
    return ref_tag(ref) == REF_PARAM ? &top->values[ref_index(ref)] : NULL;
}

bool run_check_add(struct run *run, const struct plan *plan, struct error *error)
{
    const struct plan_unit *unit = &plan->units[0];
    const struct graph *graph = unit->graph;
    if (!(frame_marks(run->parts.items[0].frame) & MARK_FOLLOWED) || atomic_load(&run->cancelled) ||
        run_stops(run, STOP_FAILED) || atomic_load(&run->state) != TASK_RUNNING)
        return error_set(error, ERROR_STATE, "the job takes no more tasks");
    const uint64_t most = MIN(run->engine->options.max_tasks, REF_INDEX_MAX);
    if (atomic_load(&run->live_tasks) + unit->task_count > most)
        return error_set(error, ERROR_LIMIT,
                         "that takes the job past the limit of %" PRIu64 " tasks", most);
    for (uint32_t i = 0; i < unit->param_count; i++)
        if (unit->defaults[i] == GRAPH_NONE && !inherited(run, graph, i))
            return error_set(error, ERROR_INVALID, "the parameter \"%s\" needs a value",
                             graph_text(graph, graph->params.items[i].name));
    for (uint32_t task = 0; task < unit->task_count; task++) {
        const char *name =
            graph_text(graph, task < graph->names.count ? graph->names.items[task] : 0);
        if (earlier_name(graph, task)) {
            if (!check_stand_in(run, unit, task, error))
                return false;
        } else if (name[0] && run_find(run, name) != GRAPH_NONE) {
            return error_set(error, ERROR_INVALID, "the job already has a task \"%s\"", name);
        }
    }
    return run->keeps_values || run_check_reads_no_kernel(run, plan, error);
}

static void enrol(struct run *run, struct plan *plan, struct frame *frame)
{
    const struct graph *graph = frame->unit->graph;
    frame->top = run->task_count;
    frame_mark(frame, MARK_FOLLOWED);
    pthread_mutex_lock(&run->lock);
    for (uint32_t task = 0; task < graph->names.count; task++) {
        const char *name = graph_text(graph, graph->names.items[task]);
        if (name[0] && !earlier_name(graph, task))
            ((struct map_entry *)mem_must(map_insert(&run->added, MAP_TEXT(name))))->number =
                frame->top + task;
    }
    mem_check(vec_push(&run->parts, (struct part){plan_retain(plan), frame}));
    run->task_count += frame->unit->task_count;
    pthread_mutex_unlock(&run->lock);
    atomic_fetch_add(&run->live_tasks, frame->unit->task_count);
}

bool run_add(struct run *run, struct plan *plan, struct error *error)
{
    if (!run_check_add(run, plan, error))
        return false;
    /* The hold becomes the new frame's. */
    if (run->started && !run_try_hold(run))
        return error_set(error, ERROR_STATE, "the job takes no more tasks");
    const struct plan_unit *unit = &plan->units[0];
    struct executor *executor = executor_borrow(run);
    struct frame *frame = frame_create(executor, run, unit);
    if (!frame) {
        if (run->started)
            run_drop(run);
        return error_no_memory(error);
    }
    for (uint32_t i = 0; i < unit->param_count; i++)
        frame_set_param(frame, i,
                        value_retain(unit->defaults[i] == GRAPH_NONE
                                         ? *inherited(run, unit->graph, i)
                                         : *frame_operand(frame, unit->defaults[i])));
    if (!files_add_part(run, frame, error)) {
        frame_destroy(executor, frame);
        if (run->started)
            run_drop(run);
        return false;
    }
    enrol(run, plan, frame);
    if (!run->started) {
        run->tiny = false;
        return true;
    }
    executor_defer(executor, item_make(ITEM_BEGIN, frame, 0, 0));
    executor_drain(executor);
    return true;
}

void run_close(struct run *run)
{
    const bool held = run->open && run->started;
    run->open = false;
    if (held)
        run_drop(run);
}
