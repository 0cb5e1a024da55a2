#include "engine/call.h"

#include <inttypes.h>

#include "engine/activity.h"
#include "engine/files.h"
#include "engine/replay.h"
#include "engine/task.h"
#include "engine/tracer.h"

/* A subgraph with its first arguments. It can be called only in the run that made it, which keeps
 * its plan alive. */
struct bound {
    struct value_box box;
    struct bound *next_to_destroy;
    uint64_t run;
    const struct plan_unit *unit;
    uint32_t count;
    struct value arguments[];
};

struct callee {
    const struct plan_unit *unit;
    const struct value *arguments;
    uint32_t count;
};

#define fail_with(executor, ...) \
    (error_format(&(executor)->error, ERROR_FAILED, __VA_ARGS__), (uint8_t)TASK_FAILED)

/* ---- Bound values ---- */

static void destroy_bound(struct value_box *box);

static struct bound *bound_of(const struct value *value)
{
    return value->boxed && value->as.box->destroy == destroy_bound
               ? container_of(value->as.box, struct bound, box)
               : NULL;
}

/* A loop can nest bound values to any depth, so this keeps a list where it might recurse. */
static void destroy_bound(struct value_box *box)
{
    for (struct bound *bound = container_of(box, struct bound, box), *next; bound; bound = next) {
        next = bound->next_to_destroy;
        for (uint32_t i = 0; i < bound->count; i++) {
            struct bound *inner = bound_of(&bound->arguments[i]);
            if (!inner) {
                value_release(&bound->arguments[i]);
            } else if (atomic_fetch_sub(&inner->box.references, 1) == 1) {
                inner->next_to_destroy = next;
                next = inner;
            }
        }
        free(bound);
    }
}

/* ---- Which subgraph ---- */

static uint8_t find_case(struct executor *executor, const struct site *site,
                         const struct value *selector, struct callee *callee)
{
    int64_t wanted = 0, count = 0;
    if (!value_integer(selector, &wanted, &executor->error)) {
        error_format_prefix(&executor->error, "switch");
        return TASK_FAILED;
    }
    const struct plan_unit *unit = site->frame->unit;
    const struct attributes rows = graph_attributes(unit->graph, site->task);
    for (uint32_t i = 0; i < rows.count; i++)
        if (rows.items[i].key == KEY_CASE && (count++ == wanted || wanted == -1))
            callee->unit = &unit->plan->units[rows.items[i].number];
    if (!callee->unit)
        return fail_with(executor, "there is no case %" PRId64 ": the switch has %" PRId64, wanted,
                         count);
    return TASK_RUNNING;
}

static uint8_t find_callee(struct executor *executor, const struct site *site,
                           struct callee *callee)
{
    const struct frame *frame = site->frame;
    const struct graph_op op = graph_task_op(frame->unit->graph, site->task);
    *callee = (struct callee){0};
    if (op.kind != TASK_SWITCH && op.argument) {
        callee->unit = &frame->unit->plan->units[op.argument];
        return TASK_RUNNING;
    }
    const struct value *control = site_operand(site, site_detail(site)->control);
    if (control->type == VALUE_NONE && run_attention(frame->run) & ATTEND_DRY)
        return TASK_SUCCEEDED;
    if (op.kind == TASK_SWITCH)
        return find_case(executor, site, control, callee);
    const struct bound *bound = bound_of(control);
    if (!bound || bound->run != frame->run->serial)
        return fail_with(executor, "it can only %s what a `bind` of this job has made, not %s",
                         task_kind_name(op.kind),
                         bound ? "another job's" : value_type_name(control->type));
    *callee = (struct callee){bound->unit, bound->arguments, bound->count};
    const uint32_t given = bound->count + site_task(site)->input_count;
    if (given > bound->unit->param_count)
        return fail_with(executor, "the subgraph takes %u inputs, but with those bound it gets %u",
                         bound->unit->param_count, given);
    return TASK_RUNNING;
}

static const struct value *argument(const struct site *site, const struct callee *callee,
                                    uint32_t index)
{
    return index < callee->count ? &callee->arguments[index]
                                 : site_operand(site, index - callee->count);
}

uint8_t call_bind(struct executor *executor, const struct site *site)
{
    struct callee callee;
    const uint8_t state = find_callee(executor, site, &callee);
    if (state != TASK_RUNNING)
        return state;
    const uint32_t count = callee.count + site_task(site)->input_count;
    struct bound *bound = malloc(sizeof *bound + count * sizeof(struct value));
    if (!bound)
        return fail_with(executor, "out of memory");
    *bound = (struct bound){.box = {.references = 1, .destroy = destroy_bound, .data = bound},
                            .run = site->frame->run->serial,
                            .unit = callee.unit,
                            .count = count};
    for (uint32_t i = 0; i < count; i++)
        bound->arguments[i] = value_retain(*argument(site, &callee, i));
    *site_outputs(site) = (struct value){.as.box = &bound->box, .type = VALUE_OPAQUE, .boxed = 1};
    return TASK_SUCCEEDED;
}

/* ---- Entering ---- */

/* Without the values that would end a recursion, a dry run enters each subgraph once on a path. */
static bool recurs_blindly(const struct frame *caller, const struct plan_unit *unit)
{
    if (!caller->run->dry_run && !(frame_marks(caller) & MARK_HOLLOW))
        return false;
    while (caller && caller->unit != unit)
        caller = caller->parent;
    return caller != NULL;
}

/* A recursion that forks would meet a limit again in each of its countless branches, so the first
 * time stops the run. */
static uint8_t check_limits(struct executor *executor, const struct site *site,
                            const struct plan_unit *unit)
{
    const struct engine_options *limits = &executor->engine->options;
    const struct frame *parent = site->frame;
    const uint64_t live =
        parent->counted ? atomic_load_explicit(&parent->run->live_tasks, memory_order_relaxed) : 0;
    if (unlikely(parent->depth >= limits->max_depth))
        error_format(&executor->error, ERROR_LIMIT, "calls are nested deeper than the limit of %u",
                     limits->max_depth);
    else if (unlikely(MAX(parent->weight, live) + unit->task_count > limits->max_tasks))
        error_format(&executor->error, ERROR_LIMIT,
                     "the job has more than the limit of %" PRIu64 " tasks at once",
                     limits->max_tasks);
    else
        return TASK_RUNNING;
    run_stop(parent->run, parent->tolerance ? STOP_ABORTED : STOP_FAILED);
    return TASK_FAILED;
}

static uint8_t check_callee(struct executor *executor, const struct site *site,
                            const struct plan_unit *unit)
{
    if (unlikely(recurs_blindly(site->frame, unit)))
        return TASK_SUCCEEDED;
    const struct plan_task *planned = site_task(site);
    if (unlikely(planned->slot_count > MAX(unit->output_count, 1)) && planned->kind != TASK_GRAD)
        return fail_with(executor, "something reads its output %u, but the subgraph has only %u",
                         planned->slot_count - 1, unit->output_count);
    return check_limits(executor, site, unit);
}

static uint8_t pass_arguments(struct executor *executor, const struct site *site,
                              const struct callee *callee, struct frame *frame)
{
    const struct plan_unit *unit = callee->unit;
    const uint32_t given = callee->count + site_task(site)->input_count;
    for (uint32_t i = 0; i < unit->param_count; i++) {
        if (i >= given && unit->defaults[i] == GRAPH_NONE)
            return fail_with(executor, "the subgraph needs a value for its parameter \"%s\"",
                             graph_text(unit->graph, unit->graph->params.items[i].name));
        frame_set_param(frame, i,
                        value_retain(i < given ? *argument(site, callee, i)
                                               : *frame_operand(frame, unit->defaults[i])));
    }
    return TASK_RUNNING;
}

static void give_params(const struct frame *frame, struct value *outputs)
{
    for (uint32_t i = 0; i < frame->unit->output_count; i++)
        outputs[i] = value_retain(frame->values[i]);
}

/* An activity's loop goes on from its last checkpoint, whose values are in its outputs. */
static uint8_t begin_loop(struct executor *executor, const struct site *site, struct frame *frame)
{
    const uint32_t control = site_detail(site)->control;
    const struct value *times = control == GRAPH_NONE ? NULL : site_operand(site, control);
    int64_t passes = INT64_MAX;
    if (run_attention(frame->run) & ATTEND_DRY &&
        (frame->run->dry_run || (times && times->type == VALUE_NONE))) {
        passes = 1;
    } else if (times && !value_integer(times, &passes, &executor->error)) {
        error_format_prefix(&executor->error, "times");
        return TASK_FAILED;
    }
    if (passes < 0)
        return fail_with(executor, "times: a loop can't run %" PRId64 " times", passes);
    frame->passes = (uint64_t)passes;
    if (site_detail(site)->again != GRAPH_NONE)
        frame->condition = &frame->values[plan_task(frame->unit, site_detail(site)->again)->slot];
    frame->pass = site->activity ? site->activity->number : 0;
    struct value *outputs = site_outputs(site);
    for (uint32_t i = 0; frame->pass && i < frame->unit->output_count; i++) {
        frame_set_param(frame, i, outputs[i]);
        outputs[i] = (struct value){0};
    }
    if (frame->pass < frame->passes)
        return TASK_RUNNING;
    give_params(frame, outputs);
    return TASK_SUCCEEDED;
}

struct frame *call_create_frame(struct executor *executor, const struct site *site,
                                const struct plan_unit *unit)
{
    struct frame *parent = site->frame, *frame = frame_create(executor, parent->run, unit);
    if (unlikely(!frame)) {
        (void)error_no_memory(&executor->error);
        return NULL;
    }
    frame->parent = parent;
    frame->task = site->task;
    frame->activity = site->activity;
    frame->within = site->activity && site->activity->sweep ? site->activity : parent->within;
    frame->outer = parent->passes || parent->depth == 1 ? parent : parent->outer;
    frame->tolerance = site->activity ? (uint8_t)site_tolerance(site) : parent->tolerance;
    frame->tape = parent->tape;
    frame->holds_back = !parent->counted && (parent->holds_back || parent->unit->forks);
    frame->top = frame_top(parent, site->task);
    frame->depth = parent->depth + 1;
    frame->weight += parent->weight;
    return frame;
}

static uint8_t keep_paths_short(struct executor *executor, struct frame *frame)
{
    if (!frame->unit->effects || frame->run->whole_paths)
        return TASK_RUNNING;
    if (!frame->passes) {
        frame->abridged = frame->depth % ABRIDGED_EVERY == 0;
        if (frame->abridged)
            frame_learn_scope(frame);
        return TASK_RUNNING;
    }
    uint32_t loops = 0;
    for (const struct frame *loop = frame; loop && loop->passes; loop = loop->outer)
        loops++;
    if (loops <= MOST_NESTED_LOOPS)
        return TASK_RUNNING;
    run_stop(frame->run, frame->parent->tolerance ? STOP_ABORTED : STOP_FAILED);
    return fail_with(executor, "loops with effects are nested deeper than the limit of %d",
                     MOST_NESTED_LOOPS);
}

uint8_t call_enter(struct executor *executor, const struct site *site, struct frame **child)
{
    struct frame *parent = site->frame;
    struct callee callee;
    uint8_t state = find_callee(executor, site, &callee);
    if (state == TASK_RUNNING)
        state = check_callee(executor, site, callee.unit);
    if (state != TASK_RUNNING)
        return state;
    struct frame *frame = call_create_frame(executor, site, callee.unit);
    if (!frame)
        return TASK_FAILED;
    state = pass_arguments(executor, site, &callee, frame);
    if (state == TASK_RUNNING && site_task(site)->kind == TASK_LOOP)
        state = begin_loop(executor, site, frame);
    if (unlikely(frame->depth >= ABRIDGED_DEPTH) && state == TASK_RUNNING)
        state = keep_paths_short(executor, frame);
    if (state == TASK_RUNNING && unlikely(parent->files || callee.unit->graph->has_files) &&
        !files_enter(frame, &executor->error))
        state = TASK_FAILED;
    if (state != TASK_RUNNING) {
        frame_destroy(executor, frame);
        return state;
    }
    if (unlikely(parent->run->tracer))
        tracer_enter(executor->worker, frame);
    if (!site->activity)
        frame_set_state(parent, site->task, TASK_RUNNING);
    *child = frame;
    return TASK_RUNNING;
}

/* ---- Leaving ---- */

static struct site caller_of(const struct frame *frame)
{
    return (struct site){frame->parent, frame->task, frame->activity};
}

static uint8_t outcome(const struct frame *frame)
{
    const uint8_t marks = frame_marks(frame);
    if (marks & (MARK_FAILED | MARK_CANCELLED))
        return marks & MARK_FAILED ? TASK_FAILED : TASK_CANCELLED;
    if (marks & MARK_SKIPPED && frame->files && files_lost_a_task(frame))
        return TASK_SKIPPED;
    if (!(marks & MARK_SKIPPED) || marks & MARK_CLOSED)
        return TASK_SUCCEEDED;
    const struct graph *graph = frame->unit->graph;
    vec_each (&graph->outputs, output) {
        const uint32_t task = graph_ref_task(graph, output->ref);
        if (task != GRAPH_NONE && frame_state(frame, task) != TASK_SUCCEEDED)
            return TASK_LEFT_OUT;
    }
    return TASK_SUCCEEDED;
}

static bool fail_loop(struct executor *executor, struct frame *frame)
{
    const struct site site = caller_of(frame);
    run_fail(&site, executor->error.message, false);
    frame_mark(frame, MARK_FAILED);
    return false;
}

static bool goes_on(struct executor *executor, struct frame *frame)
{
    if (frame->pass + 1 >= frame->passes)
        return false;
    if (unlikely(!frame_is_calm(frame))) {
        if (outcome(frame) != TASK_SUCCEEDED || frame_marks(frame) & MARK_CLOSED)
            return false;
        const struct site pass = {.frame = frame};
        if (run_stops(frame->run, frame->tolerance) || replay_was_caught(&pass, CATCH_NEXT_PASS)) {
            replay_note_catch(&pass, CATCH_NEXT_PASS, 0);
            frame_mark(frame, MARK_CANCELLED);
            return false;
        }
    }
    /* A condition that was left out has no value, and is false. */
    const struct value *value = frame->condition;
    if (!value)
        return true;
    bool again = value->as.u8;
    if (value->type == VALUE_NONE || (value->type == VALUE_BOOL && !value->boxed) ||
        value_truth(value, &again, &executor->error))
        return again;
    error_format_prefix(&executor->error, "while");
    return fail_loop(executor, frame);
}

bool call_next_pass(struct executor *executor, struct frame *frame)
{
    if (unlikely(atomic_load_explicit(&frame->run->remembers, memory_order_relaxed)) &&
        !frame->reverses)
        frame_remember(frame);
    if (!goes_on(executor, frame))
        return false;
    if (frame->activity && activity_needs_checkpoint(frame->activity)) {
        frame->resting = true;
        return false;
    }
    const struct plan_unit *unit = frame->unit;
    struct value *carried = executor_scratch(executor, unit->output_count);
    if (unlikely(!carried))
        return error_no_memory(&executor->error) || fail_loop(executor, frame);
    for (uint32_t i = 0; i < unit->output_count; i++)
        carried[i] = value_retain(*frame_operand(frame, unit->outputs[i]));
    for (uint32_t i = 0; i < unit->output_count; i++)
        frame_set_param(frame, i, carried[i]);
    if (unlikely(frame->files) && !files_enter(frame, &executor->error))
        return fail_loop(executor, frame);
    frame_reset(frame);
    frame->pass++;
    if (unlikely(frame->run->tracer))
        tracer_enter(executor->worker, frame);
    return true;
}

uint8_t call_leave(struct executor *executor, struct frame *frame)
{
    const struct site site = caller_of(frame);
    const uint8_t state = outcome(frame);
    if (state == TASK_SUCCEEDED && frame_marks(frame) & MARK_CLOSED) {
        give_params(frame, site_outputs(&site));
    } else if (state == TASK_SUCCEEDED) {
        struct value *outputs = site_outputs(&site);
        const uint32_t count = MIN(site_task(&site)->slot_count, frame->unit->output_count);
        for (uint32_t i = 0; i < count; i++)
            outputs[i] = value_retain(*frame_operand(frame, frame->unit->outputs[i]));
    }
    if (unlikely(frame->files))
        files_leave(frame);
    frame_destroy(executor, frame);
    return state;
}
