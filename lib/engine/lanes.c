#include "engine/lanes.h"

#include "base/clock.h"
#include "engine/lanes_relay.h"
#include "engine/task.h"

#include <assert.h>

enum {
    /* Steps between one batch of states and the next. Lower: lanes fight over the states' cache
     * lines. Higher: progress lags. */
    STATE_BATCH = 512,
    /* A waiting lane leaves this soon if its worker has other lanes queued, which nobody took. */
    CROWDED_PATIENCE_NS = 5000,
    POLLS_PER_CLOCK = 64,
    /* A first run moves to lanes if its tasks take between these. Shorter ones don't repay the
     * planning and the events, and longer ones hardly notice a steal. */
    SHORTEST_REST_NS = 140,
    LONGEST_REST_NS = 3000,
    LOOK_AHEAD = 128,
    WIDEST_NARROW = 16,
};

/* A lane's time on one thread. */
struct lane_stint {
    struct executor *executor;
    struct lane_runner *runner;
    struct lane_relay *relay;
    uint32_t step, wait;
    uint32_t skipped; /* steps whose tasks a walk had run */
    uint32_t *seen;   /* for each lane, the last `reached` that was read */
};

/* ---- Waiting and signalling ---- */

static bool has_waited_enough(const struct lane_stint *stint, uint64_t waited)
{
    struct pool_worker *worker = stint->executor->worker;
    return waited >= pool_spin(worker->pool) || pool_should_yield(worker) ||
           (waited >= CROWDED_PATIENCE_NS && deque_size(worker->deque) != 0);
}

static bool spin_for(struct lane_stint *stint, const struct lane_wait *wait)
{
    const _Atomic uint32_t *reached = &stint->relay->runners[wait->lane].reached;
    uint64_t began = 0;
    uint64_t next_yield = POOL_YIELD_NS;
    for (unsigned polls = 1;; polls++) {
        /* Acquire: the other lane's tasks come before this one's next. */
        uint32_t count = atomic_load_explicit(reached, memory_order_acquire);
        if (count >= wait->count) {
            stint->seen[wait->lane] = count;
            return true;
        }
        if (!stint->executor->worker)
            return false;
        cpu_relax();
        if (polls % POLLS_PER_CLOCK != 0)
            continue;
        uint64_t now = clock_now();
        began = began ? began : now;
        if (atomic_load(&stint->runner->frozen) || has_waited_enough(stint, now - began))
            return false;
        if (now - began >= next_yield) {
            sched_yield();
            next_yield += POOL_YIELD_NS;
        }
    }
}

static inline bool pass_waits(struct lane_stint *stint, const struct lane *lane)
{
    for (; stint->wait < lane->waits.count; stint->wait++) {
        const struct lane_wait *wait = &lane->waits.items[stint->wait];
        if (wait->step != stint->step)
            break;
        if (stint->seen[wait->lane] < wait->count && !spin_for(stint, wait))
            return false;
    }
    return true;
}

static inline void signal_step(struct lane_stint *stint)
{
    struct lane_runner *runner = stint->runner;
    atomic_store_explicit(&runner->reached, stint->step, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(atomic_load_explicit(&runner->wanted, memory_order_relaxed) <= stint->step))
        relay_resume(stint->executor, runner);
}

/* ---- Running ---- */

/* Release: whoever dissolves the relay sees all that the lane has done. */
static inline void set_mark(struct lane_runner *runner, uint32_t mark)
{
    atomic_store_explicit(&runner->mark, mark, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
}

/* `lazy` is for a flat unit in a calm frame, and may leave a success for runner_show_states(). */
static ALWAYS_INLINE enum task_step start_task(struct executor *executor, struct frame *frame,
                                               uint32_t task, bool lazy)
{
    struct frame *no_child;
    if (!lazy)
        return task_start(executor, frame, task, &no_child);
    const enum kernel_outcome outcome =
        task_call_kernel(&executor->call, frame, task, plan_task(frame->unit, task));
    if (likely(outcome == KERNEL_GAVE_SCALARS))
        return STEP_ENDED;
    frame_set_state(frame, task, TASK_RUNNING);
    return task_finish_kernel(executor, frame, task, outcome);
}

static enum task_step time_task(const struct lane_stint *stint, uint32_t task, bool lazy)
{
    uint64_t *times = stint->relay->times;
    const uint64_t began = clock_now();
    const enum task_step result = start_task(stint->executor, stint->relay->frame, task, lazy);
    const uint64_t elapsed = clock_now() - began;
    if (result == STEP_ENDED)
        times[task] = MIN(times[task], elapsed);
    return result;
}

static enum stint_end run_steps(struct lane_stint *stint)
{
    struct lane_runner *runner = stint->runner;
    struct frame *frame = stint->relay->frame;
    struct pool_worker *worker = stint->executor->worker;
    const struct lane *lane = runner->lane;
    const uint32_t count = (uint32_t)lane->steps.count;
    const bool timed = stint->relay->times != NULL;
    const uint32_t walked = stint->relay->walked;
    const bool lazy_states = stint->relay->lazy_states;
    while (stint->step < count) {
        if (!pass_waits(stint, lane))
            return STINT_WAITS;
        const uint32_t step = lane->steps.items[stint->step];
        const bool lazy = lazy_states && frame_is_calm(frame);
        if (lazy_states && unlikely(!lazy || stint->step - runner->shown >= STATE_BATCH))
            runner_show_states(runner, stint->step);
        set_mark(runner, stint->step + 1);
        const uint32_t task = step & STEP_TASK;
        enum task_step result = STEP_ENDED;
        if (unlikely(task < walked))
            stint->skipped++;
        else
            result = unlikely(timed) ? time_task(stint, task, lazy)
                                     : start_task(stint->executor, frame, task, lazy);
        if (unlikely(result != STEP_ENDED))
            return result == STEP_HELD ? STINT_HELD : STINT_SHORT;
        stint->step++;
        set_mark(runner, MARK_BETWEEN_TASKS);
        if (unlikely(atomic_load_explicit(&runner->frozen, memory_order_relaxed)))
            return STINT_FROZEN;
        if (step & STEP_SIGNALS)
            signal_step(stint);
        if (worker && unlikely(pool_should_yield(worker)) && stint->step < count)
            return STINT_YIELDS;
    }
    return STINT_FINISHED;
}

static void run_stint(struct executor *executor, struct lane_runner *runner)
{
    struct lane_relay *relay = runner->relay;
    set_mark(runner, MARK_BETWEEN_TASKS);
    if (atomic_load_explicit(&runner->frozen, memory_order_relaxed)) {
        set_mark(runner, MARK_AT_REST);
        relay_rest(executor, runner, STINT_FROZEN);
        return;
    }
    uint32_t seen[POOL_MAX_WORKERS + 1];
    memset(seen, 0, relay->count * sizeof(*seen));
    struct lane_stint stint = {executor, runner, relay, runner->step, runner->wait, 0, seen};
    task_prepare(executor, relay->frame);
    if (relay->may_dissolve)
        pool_watch_begin(executor->worker, &runner->watch);
    executor->lane = (uint32_t)(runner - relay->runners + 1);
    const enum stint_end why = run_steps(&stint);
    executor->lane = 0;
    if (executor->worker)
        pool_count_tasks(executor->worker, stint.step - runner->step - stint.skipped);
    runner->step = stint.step;
    runner->wait = stint.wait;
    /* First, as a look may be waiting for it. A task that waits for memory has started, though. */
    if (why != STINT_SHORT)
        set_mark(runner, MARK_AT_REST);
    if (relay->may_dissolve)
        pool_watch_end(executor->worker);
    relay_rest(executor, runner, why);
}

void runner_communicate(struct pool_call *call)
{
    struct lane_runner *runner = container_of(call, struct lane_runner, call);
    struct run *run = runner->relay->run;
    struct executor executor;
    executor_init(&executor, run->engine);
    executor.run = run;
    executor.call.env = &run->env;
    executor.may_block = true;
    run_stint(&executor, runner);
    executor_fini(&executor);
}

void lanes_continue(struct executor *executor, struct pool_item item)
{
    struct lane_runner *runner = item.subject;
    if (runner->lane->kind == LANE_COMMUNICATION)
        relay_queue(executor, runner);
    else
        run_stint(executor, runner);
}

/* ---- Beginning ---- */

/* Whether all that keeps a task from being a plain kernel is that it blocks. */
static bool only_blocks(const struct plan_unit *unit, const struct plan_task *task)
{
    if (task->kind != TASK_KERNEL || task->detail != 0 || task->kernel->staged ||
        (task->kernel->definition.flags & (TLK_BLOCKING | TLK_IMPURE)) != TLK_BLOCKING)
        return false;
    for (uint32_t i = 0; i < task->operand_count; i++)
        if (operand_kind(plan_operand(unit, task, i)) > OPERAND_CONSTANT)
            return false;
    return true;
}

static bool suits_lanes(const struct plan_unit *unit)
{
    for (uint32_t index = 0; !unit->flat && index < unit->task_count; index++) {
        const struct plan_task *task = plan_task(unit, index);
        if (task->conditional || (task->action > ACTION_KERNEL && !only_blocks(unit, task)))
            return false;
    }
    return unit->task_count != 0;
}

/* Whether the next tasks, in a graph declared in order, are at most two abreast for each worker. */
static bool is_narrow_ahead(const struct frame *frame)
{
    uint8_t depths[LOOK_AHEAD];
    uint32_t deepest = 0;
    for (uint32_t ahead = 0; ahead < LOOK_AHEAD; ahead++) {
        const struct words parents = graph_parents(frame->unit->graph, frame->position + ahead);
        uint8_t depth = 0;
        for (uint32_t i = 0; i < parents.count; i++)
            if (parents.items[i] >= frame->position)
                depth = MAX(depth, depths[parents.items[i] - frame->position]);
        depths[ahead] = (uint8_t)(depth + 1);
        deepest = MAX(deepest, depths[ahead]);
    }
    return deepest * MIN(2 * frame->run->engine->worker_count, (uint32_t)WIDEST_NARROW) >=
           LOOK_AHEAD;
}

/* In a narrow graph each step waits for a steal, which takes several times as long as an event. */
bool lanes_suit_rest(const struct frame *frame, uint64_t task_ns)
{
    const struct plan_unit *unit = frame->unit;
    return task_ns >= SHORTEST_REST_NS && task_ns <= LONGEST_REST_NS && !frame->parent &&
           frame->run->tuned == DISPATCH_SERIAL && unit->flat && !unit->graph->order &&
           unit->task_count - frame->position >= MAX(frame->position, (uint32_t)LOOK_AHEAD) &&
           frame_is_calm(frame) && pool_spin(frame->run->engine->options.pool) != 0 &&
           is_narrow_ahead(frame);
}

bool lanes_begin(struct executor *executor, struct frame *frame, uint64_t task_ns)
{
    struct lane_relay *relay = suits_lanes(frame->unit) ? relay_create(frame, task_ns) : NULL;
    if (!relay)
        return false;
    run_count_dispatches(frame->run, relay->count);
    if (!frame->parent && frame->top == 0)
        atomic_store_explicit(&frame->run->dispatched, DISPATCH_LANES, memory_order_relaxed);
    /* By the schedule, as the lanes that have started may already be resuming others. The one that
     * this worker keeps holds the relay meanwhile. */
    struct lane_runner *kept = NULL;
    for (struct lane_runner *runner = relay->runners; runner < relay->runners + relay->count;
         runner++) {
        if (lane_starts_late(runner->lane))
            continue;
        if (kept)
            relay_queue(executor, runner);
        else
            kept = runner;
    }
    executor_signal(executor);
    assert(kept);
    lanes_continue(executor, item_make(ITEM_LANE, kept, 0, 0));
    return true;
}
