#include "engine/sweep.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/mem.h"
#include "engine/files.h"
#include "engine/replay.h"
#include "engine/tape.h"
#include "engine/task.h"

/* Instances from `first` up to `end`, in batches whose activities are counted as live but are
 * yet to be made. */
struct instance_range {
    uint64_t first, end, batch_size;
};

/* ---- Making instances ---- */

static void record_variables(const struct sweep *sweep, struct activity *instance)
{
    uint64_t rest = instance->instance;
    for (uint32_t i = sweep->axis_count; i-- > 0; rest /= sweep->axes[i].count)
        tape_record(&instance->site, NODE_ITEM, rest % sweep->axes[i].count, &sweep->axes[i].list,
                    1, &instance->variables[i], 1);
}

/* TASK_RUNNING, unless the instance ends through its writers or because no target needs it. */
static uint8_t judge_by_files(const struct site *site)
{
    unsigned writers = 0;
    const uint8_t state = files_admit(site, &writers);
    if (writers & (STATE_BIT(TASK_FAILED) | STATE_BIT(TASK_SKIPPED)))
        return TASK_SKIPPED;
    if (writers & STATE_BIT(TASK_CANCELLED))
        return TASK_CANCELLED;
    return writers & STATE_BIT(TASK_LEFT_OUT) ? TASK_LEFT_OUT : state;
}

static void begin_instance(struct executor *executor, struct activity *instance)
{
    const struct sweep *sweep = instance->sweep;
    const struct site *site = &instance->site;
    const struct plan_task *planned = site_task(site);
    if (sweep->has_batches)
        instance->batch.began = clock_now();
    const uint8_t state = site->frame->files ? judge_by_files(site) : TASK_RUNNING;
    if (state != TASK_RUNNING) {
        activity_end(executor, instance, state);
        return;
    }
    if (!sweep_variables(sweep, instance->instance, instance->variables, &executor->error)) {
        activity_end(executor, instance, TASK_FAILED);
        return;
    }
    if (site->frame->tape)
        record_variables(sweep, instance);
    for (uint32_t i = 0; i < planned->operand_count; i++) {
        const uint32_t operand = plan_operand(site->frame->unit, planned, i);
        instance->operands[i] = value_retain(operand_kind(operand) == OPERAND_EACH
                                                 ? instance->variables[operand_index(operand)]
                                                 : sweep->task->operands[i]);
    }
    activity_decide(executor, instance);
}

static uint64_t count_batches(struct instance_range range)
{
    return range.first == range.end ? 0 : (range.end - range.first - 1) / range.batch_size + 1;
}

/* Under the lock. */
static struct instance_range count_as_live(struct sweep *sweep, struct instance_range range)
{
    sweep->live += count_batches(range);
    sweep->unstarted += count_batches(range);
    return range;
}

/* Under the lock. After a stop, all that are left are cancelled instead; or, if they come
 * through a queue, each when it begins. */
static struct instance_range reserve(struct sweep *sweep)
{
    const uint64_t first = sweep->made,
                   left = (sweep->queue ? sweep->queue->ready : sweep->total) - first;
    const struct site *site = &sweep->task->site;
    if (left && !sweep->queue &&
        (first == sweep->caught_from || run_stops(site->frame->run, site_tolerance(site)))) {
        if (first < sweep->caught_from)
            replay_note_catch(site, CATCH_INSTANCES, first);
        for (uint64_t i = first; i < sweep->total; i++)
            atomic_store_explicit(&sweep->states[i], TASK_CANCELLED, memory_order_relaxed);
        sweep->ended[TASK_CANCELLED] += left;
        sweep->made = sweep->total;
        return (struct instance_range){0};
    }
    const uint64_t room =
        MIN(sweep->window - MIN(sweep->unstarted, sweep->window), sweep->limit - sweep->live);
    /* Batches shrink towards the end, so that the workers end together. */
    const uint64_t size = MAX(MIN(sweep->batch_size, left / (sweep->window / 4 + 1)), UINT64_C(1));
    sweep->made += MIN(MIN(left, sweep->caught_from - first), room * size);
    if (sweep->queue)
        sweep_queue_note_made(sweep);
    return count_as_live(sweep, (struct instance_range){first, sweep->made, size});
}

/* Backwards for an executor, which takes the newest item first. Without one they go to the pool. */
static void make(struct executor *executor, struct sweep *sweep, struct instance_range range)
{
    for (uint64_t count = count_batches(range), i = 0; i < count; i++) {
        const uint64_t position = range.first + (executor ? count - 1 - i : i) * range.batch_size;
        struct activity *instance = mem_must(activity_create(&sweep->task->site));
        instance->sweep = sweep;
        instance->instance = instance->batch.first =
            sweep->queue ? sweep->queue->instances[position] : position;
        instance->batch.end = instance->instance + MIN(range.batch_size, range.end - position);
        for (uint64_t j = instance->batch.first; j < instance->batch.end; j++)
            atomic_store_explicit(&sweep->states[j], TASK_READY, memory_order_relaxed);
        if (executor)
            executor_defer(executor, activity_item(instance, begin_instance));
        else
            run_schedule(activity_run(instance), activity_item(instance, begin_instance));
    }
}

void sweep_offer(struct executor *executor, struct sweep *sweep, const uint32_t *instances,
                 size_t count)
{
    pthread_mutex_lock(&sweep->lock);
    for (size_t i = 0; i < count; i++)
        sweep_queue_push(sweep->queue, instances[i]);
    const struct instance_range range = reserve(sweep);
    pthread_mutex_unlock(&sweep->lock);
    make(executor, sweep, range);
}

void sweep_show(struct activity *instance, enum task_state state)
{
    struct sweep *sweep = instance->sweep;
    const uint8_t before =
        atomic_load_explicit(&sweep->states[instance->instance], memory_order_relaxed);
    atomic_store_explicit(&sweep->states[instance->instance], (uint8_t)state, memory_order_relaxed);
    if ((before == TASK_RUNNING) != (state == TASK_RUNNING))
        atomic_fetch_add_explicit(&sweep->running, state == TASK_RUNNING ? 1 : -1,
                                  memory_order_relaxed);
}

void sweep_widen(struct executor *executor, struct activity *activity)
{
    for (; activity && !executor->ordered; activity = activity->site.frame->within) {
        struct sweep *sweep = activity->sweep;
        if (!sweep)
            continue;
        if (atomic_exchange(&activity->started, true))
            return;
        pthread_mutex_lock(&sweep->lock);
        sweep->unstarted--;
        const struct instance_range range = reserve(sweep);
        pthread_mutex_unlock(&sweep->lock);
        make(executor, sweep, range);
    }
}

/* ---- Ending ---- */

static void drop_results(struct sweep *sweep, uint32_t output_count)
{
    if (sweep->results)
        value_release_all(sweep->results, sweep->total * output_count);
    free(sweep->results);
    sweep->results = NULL;
}

void sweep_destroy(struct sweep *sweep)
{
    for (uint32_t i = 0; i < sweep->axis_count; i++) {
        value_release(&sweep->axes[i].list);
        free(sweep->axes[i].cursors);
    }
    sweep_queue_destroy(sweep->queue);
    pthread_mutex_destroy(&sweep->lock);
    free((void *)sweep->states);
    free(sweep);
}

/* TASK_RUNNING if it waits for memory, and so is no longer this thread's. */
static uint8_t join(struct sweep *sweep, struct memory_wait wait, struct error *error)
{
    struct activity *task = sweep->task;
    if (sweep->ended[TASK_FAILED] || sweep->ended[TASK_CANCELLED]) {
        task->noted = true;
        return sweep->ended[TASK_FAILED] ? TASK_FAILED : TASK_CANCELLED;
    }
    if (sweep->lost_instance)
        return TASK_SKIPPED;
    if (sweep->total && sweep->ended[TASK_SKIPPED] == sweep->total)
        return TASK_LEFT_OUT;
    struct run *run = activity_run(task);
    if (!sweep->results || run->dry_run)
        return TASK_SUCCEEDED;
    const struct plan_task *planned = site_task(&task->site);
    if (replay_was_caught(&task->site, CATCH_TASK))
        return TASK_CANCELLED;
    wait.cancelled = &run->stopping[site_tolerance(&task->site)];
    for (uint32_t i = sweep->joined; i < planned->slot_count; sweep->joined = ++i) {
        const struct value *parts = sweep->results + i * sweep->total;
        const enum memory_answer answer =
            kernel_env_join(&run->env, &task->outputs[i], parts, sweep->total, &wait, error);
        if (answer == MEMORY_LATER)
            return TASK_RUNNING;
        if (answer == MEMORY_REFUSED && atomic_load(wait.cancelled))
            return TASK_CANCELLED;
        /* Outputs that only an added task might read need not fit together. */
        if (answer == MEMORY_REFUSED && task->site.frame->unit->readers[planned->slot + i])
            return TASK_FAILED;
        if (task->site.frame->tape)
            tape_record(&task->site, NODE_STACK, 0, parts, (uint32_t)sweep->total,
                        &task->outputs[i], 1);
    }
    return TASK_SUCCEEDED;
}

void sweep_end(struct sweep *sweep)
{
    const struct activity *task = sweep->task;
    drop_results(sweep, task->output_count);
    if (task->site.frame->parent) {
        if (activity_run(task)->recorded)
            sweep_remember(sweep);
        atomic_fetch_sub(&activity_run(task)->live_tasks, sweep->total);
        sweep_destroy(sweep);
    }
}

static void conclude(struct executor *executor, struct activity *task)
{
    struct sweep *sweep = task->instances;
    if (!executor->worker && sweep->results) {
        executor_yield(executor, activity_item(task, conclude));
        return;
    }
    const uint8_t state = join(sweep, activity_wait_for_memory(task, conclude), &executor->error);
    if (state == TASK_RUNNING)
        return;
    activity_has_memory(task);
    sweep_end(sweep);
    activity_end(executor, task, state);
}

static void keep_outputs(struct sweep *sweep, struct activity *instance)
{
    for (uint32_t i = 0; i < instance->output_count; i++) {
        if (!sweep->results)
            value_release(&instance->outputs[i]);
        else
            sweep->results[i * sweep->total + instance->instance] = instance->outputs[i];
        instance->outputs[i] = (struct value){0};
    }
}

bool sweep_next_instance(struct pool_worker *worker, struct activity *instance)
{
    struct sweep *sweep = instance->sweep;
    if (instance->instance + 1 == instance->batch.end || run_attention(activity_run(instance)) ||
        pool_should_yield(worker) ||
        (pool_has_idle(worker) && clock_now() - instance->batch.began > SWEEP_BATCH_PATIENCE) ||
        !sweep_advance_variables(sweep, instance))
        return false;
    keep_outputs(sweep, instance);
    _Atomic uint8_t *states = sweep->states + instance->instance++;
    atomic_store_explicit(&states[0], TASK_SUCCEEDED, memory_order_relaxed);
    atomic_store_explicit(&states[1], TASK_RUNNING, memory_order_relaxed);
    pool_count_tasks(worker, 1);
    const struct plan_task *planned = site_task(&instance->site);
    for (uint32_t i = 0; i < planned->operand_count; i++) {
        const uint32_t operand = plan_operand(instance->site.frame->unit, planned, i);
        if (operand_kind(operand) != OPERAND_EACH)
            continue;
        value_release(&instance->operands[i]);
        instance->operands[i] = value_retain(instance->variables[operand_index(operand)]);
    }
    return true;
}

/* How many instances a batch should have, going by one that has ended. */
static uint64_t next_batch_size(const struct sweep *sweep, const struct activity *instance)
{
    if (!sweep->has_batches || instance->state != TASK_SUCCEEDED)
        return 1;
    const uint64_t count = instance->instance + 1 - instance->batch.first;
    const uint64_t fitting = count * SWEEP_BATCH_NS / (clock_now() - instance->batch.began + 1);
    return MAX(MIN(fitting, (uint64_t)SWEEP_LARGEST_BATCH), UINT64_C(1));
}

void sweep_instance_ended(struct executor *executor, struct activity *instance)
{
    struct sweep *sweep = instance->sweep;
    const enum task_state state = state_in_public(instance->state);
    const bool started = atomic_load(&instance->started);
    const uint64_t earlier = instance->instance - instance->batch.first;
    const struct instance_range rest = {instance->instance + 1, instance->batch.end,
                                        next_batch_size(sweep, instance)};
    keep_outputs(sweep, instance);
    sweep_show(instance, state);
    const bool lost = instance->state == TASK_SKIPPED;
    if (instance->site.frame->files)
        files_conclude(&instance->site, instance->state);
    activity_destroy(instance);

    pthread_mutex_lock(&sweep->lock);
    sweep->ended[TASK_SUCCEEDED] += earlier;
    sweep->ended[state]++;
    sweep->lost_instance |= lost;
    sweep->live--;
    sweep->unstarted -= !started;
    sweep->batch_size = rest.batch_size;
    count_as_live(sweep, rest);
    const struct instance_range range = reserve(sweep);
    const bool last = sweep->live == 0 && sweep->made == sweep->total;
    pthread_mutex_unlock(&sweep->lock);
    if (last) {
        executor_defer(executor, activity_item(sweep->task, conclude));
        return;
    }
    /* With nothing left to make, the sweep may have ended by now. make() does not touch it then. */
    make(executor, sweep, range);
    make(executor, sweep, rest);
}

/* ---- Starting ---- */

static bool make_room(struct sweep *sweep, struct error *error)
{
    struct run *run = activity_run(sweep->task);
    const uint64_t most = run->engine->options.max_tasks;
    if (sweep->total > most || atomic_load(&run->live_tasks) + sweep->total > most + 1)
        return error_set(error, ERROR_LIMIT,
                         "its instances take the job past the limit of %" PRIu64 " tasks", most);
    sweep->states = calloc(sweep->total + 1, 1);
    if (!sweep->states)
        return error_no_memory(error);
    if (activity_is_read(sweep->task)) {
        sweep->results = calloc(sweep->total * sweep->task->output_count + 1, sizeof(struct value));
        if (!sweep->results)
            return error_no_memory(error);
    }
    atomic_fetch_add(&run->live_tasks, sweep->total);
    return true;
}

/* Whether an instance that succeeds involves nothing but a call of its kernel on this thread. */
static bool suits_batches(const struct sweep *sweep)
{
    const struct site *site = &sweep->task->site;
    const struct plan_task *planned = site_task(site);
    const struct plan_detail *detail = site_detail(site);
    return planned->kernel && planned->kernel->role == KERNEL_PLAIN &&
           !(planned->kernel->definition.flags & (TLK_BLOCKING | TLK_IMPURE)) &&
           !planned->conditional && !detail->retries && !detail->timeout && !site->frame->tape &&
           !site->frame->run->remote && sweep->limit == UINT64_MAX && sweep->total > sweep->window;
}

static struct sweep *sweep_create(struct activity *task, struct error *error)
{
    const struct run *run = activity_run(task);
    const struct plan_detail *detail = site_detail(&task->site);
    struct sweep *sweep =
        mem_must(calloc(1, sizeof *sweep + detail->variable_count * sizeof(struct sweep_axis)));
    pthread_mutex_init(&sweep->lock, NULL);
    sweep->task = task;
    sweep->graph = task->site.frame->unit->graph;
    sweep->window = run->engine->options.window;
    sweep->limit = detail->limit ? detail->limit : UINT64_MAX;
    if (run->ordered || site_task(&task->site)->kind == TASK_SEND)
        sweep->limit = 1;
    if (!sweep_read_axes(sweep, error) || !make_room(sweep, error)) {
        sweep_destroy(sweep);
        return NULL;
    }
    sweep->batch_size = 1;
    sweep->has_batches = suits_batches(sweep);
    return sweep;
}

/* Lets the owner find it. */
static void enrol(struct sweep *sweep)
{
    const struct activity *task = sweep->task;
    struct run *run = activity_run(task);
    if (!task->site.frame->parent) {
        pthread_mutex_lock(&run->lock);
        mem_check(
            map_put(&run->sweeps, MAP_ID(frame_top(task->site.frame, task->site.task)), sweep));
        pthread_mutex_unlock(&run->lock);
    } else if (run->recorded) {
        pthread_mutex_lock(&run->lock);
        mem_check(map_put(&run->sweeps, INNER_SWEEP_KEY(task->site.frame, task->site.task), sweep));
        pthread_mutex_unlock(&run->lock);
    }
}

static bool has_long_list(const struct activity *task)
{
    for (uint32_t i = 0; i < site_task(&task->site)->operand_count; i++)
        if (task->operands[i].boxed && task->operands[i].as.box->size > OWNER_BYTES)
            return true;
    return false;
}

void sweep_start(struct executor *executor, struct activity *task)
{
    if (!executor->worker && has_long_list(task)) {
        executor_yield(executor, activity_item(task, sweep_start));
        return;
    }
    /* Retries are its instances'. */
    task->attempt = site_detail(&task->site)->retries;
    struct sweep *sweep = task->instances = sweep_create(task, &executor->error);
    if (!sweep) {
        activity_end(executor, task, TASK_FAILED);
        return;
    }
    sweep->caught_from = sweep->total;
    (void)replay_find_catch(&task->site, CATCH_INSTANCES, &sweep->caught_from);
    enrol(sweep);
    activity_show(task, TASK_RUNNING);
    if (task->site.frame->files && files_offer_instances(executor, sweep))
        return;
    pthread_mutex_lock(&sweep->lock);
    const struct instance_range range = reserve(sweep);
    pthread_mutex_unlock(&sweep->lock);
    if (range.first == range.end)
        conclude(executor, task);
    else
        make(executor, sweep, range);
}

struct sweep *sweep_create_twin(struct activity *task)
{
    struct error error;
    struct sweep *sweep = task->instances = sweep_create(task, &error);
    if (!sweep)
        return NULL;
    free(sweep->results);
    sweep->results = NULL;
    enrol(sweep);
    return sweep;
}

/* ---- Looking ---- */

void sweep_count(struct sweep *sweep, uint64_t counts[TASK_STATE_COUNT])
{
    pthread_mutex_lock(&sweep->lock);
    const uint64_t running = MIN((uint64_t)atomic_load(&sweep->running), sweep->live);
    counts[TASK_WAITING] += sweep->total - sweep->made;
    counts[TASK_RUNNING] += running;
    uint64_t ready = sweep->made - running;
    for (int state = TASK_SUCCEEDED; state < TASK_STATE_COUNT; state++) {
        counts[state] += sweep->ended[state];
        ready -= sweep->ended[state];
    }
    counts[TASK_READY] += ready;
    pthread_mutex_unlock(&sweep->lock);
}

enum task_hold sweep_explain(struct sweep *sweep)
{
    pthread_mutex_lock(&sweep->lock);
    const bool limited = sweep->live >= sweep->limit;
    pthread_mutex_unlock(&sweep->lock);
    return limited ? HOLD_LIMIT : HOLD_WINDOW;
}
