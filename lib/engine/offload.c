/* Choosing the work that goes to a worker process, and sending it. */
#include "engine/offload.h"

#include "base/mem.h"
#include "engine/chain.h"
#include "engine/replay.h"
#include "engine/shapes.h"
#include "engine/sweep.h"
#include "engine/tape.h"
#include "engine/task.h"

/* ---- Steering ---- */

static struct work_control control_of(struct run *run)
{
    return (struct work_control){.stop = (enum stop)atomic_load(&run->stop),
                                 .cancelled_first = atomic_load(&run->cancelled_first),
                                 .paused = run_attention(run) & ATTEND_GATE &&
                                           gate_explain(run) == HOLD_PAUSE};
}

static void steer_all(struct letter *letter)
{
    struct run *run = container_of(letter, struct run, offloads.steer);
    const struct work_control control = control_of(run);
    list_each (&run->offloads.out, offload, struct offload, link) {
        const struct work_control before = offload->work.control;
        offload->work.control = control;
        if (before.stop != control.stop || before.paused != control.paused)
            run->remote->steer(run->remote, &offload->work);
    }
}

void offload_steer(struct run *run)
{
    if (run->remote)
        engine_post(run->engine, &run->offloads.steer);
}

void offload_init(struct run *run, const struct plan *plan)
{
    run->remote = registry_remote(plan->registry);
    if (!run->remote)
        return;
    run->offloads.steer.open = steer_all;
    run->offloads.dispatch = run->dispatch;
    /* A step, or a dry run, decides about each kernel. */
    atomic_init(&run->offloads.whole, !run->gate.stepping && !(run_attention(run) & ATTEND_DRY));
    run->dispatch = DISPATCH_STEALING;
    atomic_fetch_or(&run->attention, ATTEND_REMOTE);
}

void offload_fini(struct run *run)
{
    if (!run->remote)
        return;
    engine_recall(run->engine, &run->offloads.steer);
    map_fini(&run->offloads.copies);
}

/* ---- Sending ---- */

/* Those at the work's path or inside it. A path that was cut may be anywhere. */
static void recall_failures(struct work *work, const struct run *run)
{
    const struct map *known = &run->replay.failures;
    const size_t length = strlen(work->path);
    VEC(struct work_failure) failures = {0};
    map_each (known, entry) {
        const char *path = map_key(entry);
        if ((entry->key_size >= length && memcmp(path, work->path, length) == 0) ||
            (entry->key_size >= 3 && memcmp(path, "...", 3) == 0))
            mem_check(vec_push(&failures, (struct work_failure){mem_copy(path, entry->key_size),
                                                                entry->value, 0}));
    }
    work->failures = failures.items;
    work->failure_count = failures.count;
}

static void describe_whole(struct work *work, const struct offload *offload)
{
    const struct run *run = offload->frame->run;
    const uint64_t failed = atomic_load(&run->failure_count);
    work->plan = offload->frame->unit->plan;
    work->dispatch = run->offloads.dispatch;
    work->ordered = run->ordered;
    work->history = atomic_load_explicit(&run->remembers, memory_order_relaxed);
    work->depth = offload->frame->depth;
    /* A replay must reach all of its failures before any stops it. */
    work->max_fails =
        run->max_fails > failed && replay_has_caught_up(run) ? run->max_fails - failed : 0;
    recall_failures(work, run);
}

static void hand_over(struct letter *letter)
{
    struct offload *offload = container_of(letter, struct offload, letter);
    struct run *run = offload->frame->run;
    struct work *work = &offload->work;
    work->origin = run->parts.items[0].plan;
    work->control = control_of(run);
    if (!work_is_one_kernel(work))
        describe_whole(work, offload);
    list_push_back(&run->offloads.out, &offload->link);
    run->remote->send(run->remote, work);
}

/* The inputs must stay until the work ends. */
static struct offload *offload_create(enum work_kind kind, const struct site *site,
                                      const struct value *inputs, uint32_t count)
{
    const struct run *run = site->frame->run;
    char path[FAILURE_PATH_SIZE];
    path[0] = '\0';
    if (site->activity)
        site_short_path(site, path, sizeof path);
    const size_t size = count * sizeof *inputs, path_size = strlen(path) + 1;
    struct offload *offload = mem_must(malloc(sizeof *offload + size + path_size));
    *offload =
        (struct offload){.work = {.kind = kind,
                                  .job = run->env.tag,
                                  .path = memcpy(offload->inputs + count, path, path_size),
                                  .graph = site->frame->unit->index,
                                  .task = site->task,
                                  .inputs = offload->inputs,
                                  .input_count = count,
                                  .tolerance = site->activity ? site_tolerance(site) : STOP_NONE,
                                  .priority = run->job.priority,
                                  .trace = run->tracer != NULL},
                         .frame = site->frame,
                         .activity = site->activity,
                         .letter.open = hand_over,
                         .originals = inputs};
    memcpy(offload->inputs, inputs, size);
    offload_share_inputs(offload);
    return offload;
}

/* Like a kernel, the work keeps an ordered run's turn. */
static void send(struct offload *offload)
{
    struct run *run = offload->frame->run;
    if (offload->activity && run->ordered) {
        offload->activity->kept_turn = true;
        gate_keep_turn(run);
    }
    engine_post(run->engine, &offload->letter);
}

void offload_clear_rows(struct offload *offload)
{
    vec_each (&offload->rows, row)
        free(row->path);
    vec_fini(&offload->rows);
}

void offload_destroy(struct offload *offload)
{
    list_remove(&offload->link);
    offload_unshare_inputs(offload);
    offload_clear_rows(offload);
    for (size_t i = 0; i < offload->work.failure_count; i++)
        free(unconst(offload->work.failures[i].path));
    free(unconst(offload->work.failures));
    if (offload->work.kind == WORK_GRADIENT) {
        value_release_all(unconst(offload->originals), offload->work.input_count);
        free(unconst(offload->originals));
    }
    free(offload);
}

/* ---- What goes ---- */

/* Installed plugins' kernels go too, so that all of a run's objects are in one process. */
static const struct kernel *remote_kernel(const struct site *site)
{
    const struct kernel *kernel =
        site->frame->reverses ? gradient_kernel(site) : site_task(site)->kernel;
    return kernel && kernel->plugin ? kernel : NULL;
}

/* What `bind` makes can be called only in the engine that made it, so a subgraph that might return
 * such a value stays. */
static bool is_pure_callee(const struct plan *plan, uint64_t index)
{
    const struct plan_unit *unit = &plan->units[index];
    const bool only_kernels = (unit->graph->kinds & ~KIND_BIT(TASK_KERNEL)) == 0;
    return index && !unit->effects && (only_kernels || !(plan->kinds & KIND_BIT(TASK_BIND)));
}

static bool goes_whole(const struct site *site)
{
    const struct plan_unit *unit = site->frame->unit;
    const struct plan_task *planned = site_task(site);
    if (planned->kernel)
        return site_detail(site)->variable_count && planned->kernel->plugin &&
               !(planned->kernel->definition.flags & TLK_IMPURE) && !site_detail(site)->timeout;
    if (planned->kind == TASK_CALL || planned->kind == TASK_LOOP || planned->kind == TASK_GRAD)
        return is_pure_callee(unit->plan, graph_task_op(unit->graph, site->task).argument);
    if (planned->kind != TASK_SWITCH)
        return false;
    const struct attributes rows = graph_attributes(unit->graph, site->task);
    for (uint32_t i = 0; i < rows.count; i++)
        if (rows.items[i].key == KEY_CASE && !is_pure_callee(unit->plan, rows.items[i].number))
            return false;
    return true;
}

bool offload_takes(const struct site *site)
{
    return remote_kernel(site) || goes_whole(site);
}

bool offload_frame(struct executor *executor, struct frame *frame)
{
    const struct run *run = frame->run;
    const uint32_t count = frame->unit->param_count;
    if (frame->parent || frame->top || frame->files || frame->unit->plan->effects ||
        run->keeps_values || !atomic_load(&run->offloads.whole)) {
        /* Without its links it would be walked. */
        if (executor->worker || frame->unit->task_count <= OWNER_BUDGET)
            mem_check(plan_links(frame->unit));
        return false;
    }
    if (!executor->worker && offload_needs_copies(frame->values, count))
        executor_yield(executor, item_make(ITEM_BEGIN, frame, 0, 0));
    else
        send(offload_create(WORK_GRAPH, &(struct site){.frame = frame}, frame->values, count));
    return true;
}

static void send_task(struct executor *executor, struct activity *activity)
{
    const uint32_t count = site_task(&activity->site)->operand_count;
    if (!executor->worker && offload_needs_copies(activity->operands, count)) {
        executor_yield(executor, activity_item(activity, send_task));
        return;
    }
    struct offload *offload = offload_create(WORK_TASK, &activity->site, activity->operands, count);
    offload->work.discard = !activity_is_read(activity);
    send(offload);
}

bool offload_task(struct executor *executor, struct activity *activity)
{
    const struct site *site = &activity->site;
    activity->caught_whole = goes_whole(site);
    if (!activity->caught_whole)
        return false;
    if (site_is_caught(site)) {
        activity->state = TASK_CANCELLED;
        activity_finish(executor, activity);
        return true;
    }
    /* The tape of a `grad` that runs here must see each kernel. */
    if (site->frame->tape || !atomic_load(&activity_run(activity)->offloads.whole))
        return false;
    send_task(executor, activity);
    return true;
}

static void send_gradient(struct executor *executor, struct activity *activity)
{
    if (!executor->worker) {
        executor_yield(executor, activity_item(activity, send_gradient));
        return;
    }
    uint32_t count = 0;
    const struct value *inputs = gradient_arguments(&activity->site, &count);
    if (!inputs) {
        activity_end(executor, activity, TASK_SUCCEEDED);
        return;
    }
    struct offload *offload = offload_create(WORK_GRADIENT, &activity->site, inputs, count);
    offload->work.kernel = gradient_kernel(&activity->site);
    send(offload);
}

/* An ordered run and a tape must see each kernel, as must a replay that has some of them on record,
 * and an open job keeps each one's value. */
static uint32_t find_chain(const struct site *site)
{
    const struct frame *frame = site->frame;
    const struct run *run = frame->run;
    if (run->ordered || frame->tape || run_attention(run) & ATTEND_REPLAY ||
        (run->keeps_values && !frame->parent) || !atomic_load(&run->offloads.whole))
        return 1;
    return chain_length(frame->unit, site->task, CHAIN_LENGTH);
}

static void send_chain(struct activity *activity, uint32_t length)
{
    const struct site *site = &activity->site;
    struct offload *offload =
        offload_create(WORK_CHAIN, site, activity->operands, site_task(site)->input_count);
    char *path = unconst(offload->work.path), *slash = strrchr(path, '/');
    *(slash ? slash + 1 : path) = '\0';
    offload->work.length = length;
    offload->work.numbering = site->frame->parent ? 0 : site->frame->top;
    send(offload);
}

static void send_kernel(struct executor *executor, struct activity *activity)
{
    const struct site *site = &activity->site;
    const struct plan_task *planned = site_task(site);
    if (!executor->worker && offload_needs_copies(activity->operands, planned->input_count)) {
        executor_yield(executor, activity_item(activity, send_kernel));
        return;
    }
    const uint32_t length = find_chain(site);
    if (length > 1) {
        send_chain(activity, length);
        return;
    }
    struct offload *offload =
        offload_create(WORK_KERNEL, site, activity->operands, planned->input_count);
    offload->work.kernel = planned->kernel;
    offload->work.constants = shapes_constant_inputs(site->frame->unit, planned);
    offload->work.timeout = site_detail(site)->timeout;
    /* The result of a kernel that was an effect is recorded, whoever reads it. */
    offload->work.discard = !activity->handout && !activity_is_read(activity);
    /* It holds no pool thread in the worker either. */
    if (planned->kernel->definition.flags & TLK_BLOCKING)
        sweep_widen(executor, activity);
    send(offload);
}

bool offload_kernel(struct executor *executor, struct activity *activity)
{
    if (!remote_kernel(&activity->site))
        return false;
    (activity->site.frame->reverses ? send_gradient : send_kernel)(executor, activity);
    return true;
}
