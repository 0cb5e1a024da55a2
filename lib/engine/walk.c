/* The serial dispatcher: one thread goes through a frame in order and descends into its calls, with
 * no counters and no atomic operations, all as one dispatch.
 *
 * A walk gives way to stealing when it reaches a frame that can't be walked, when it finds itself
 * slow, and when an idle worker finds it stuck in one task. For the last, the walker publishes a
 * mark around each task and then reads `frozen`; the idle worker sets `frozen`, fences every core
 * and then reads the mark. If the mark is still there, the walker will see `frozen` and wait before
 * it touches anything but that task, so the idle worker may open its frames. */
#include "engine/call.h"
#include "engine/lanes.h"
#include "engine/task.h"
#include "engine/tracer.h"

#include "base/clock.h"
#include "base/mem.h"

struct walk {
    struct executor *executor;
    struct walk_watch *watch;
    struct frame *frame;
    bool may_share; /* it may give way to stealing by choice */
    bool watched;
    uint32_t stride; /* steps between one poll and the next */
    uint32_t left;   /* of those */
    uint64_t steps;  /* up to the last poll */
    uint64_t next_timing, timed_steps, timed_at, began;
    uint64_t ticks; /* when the last span ended, or 0 */
    uint64_t loss;  /* what stealing would have saved lately */
};

enum walk_turn {
    WALK_ON,   /* perhaps in another frame */
    WALK_OVER, /* others will go on with its frames, which may be gone */
};

static bool is_inside_walk(const struct frame *frame)
{
    return frame->parent && !frame->parent->counted;
}

/* ---- Giving way ---- */

static void open_parents(struct executor *executor, const struct frame *frame)
{
    for (; is_inside_walk(frame); frame = frame->parent)
        frame_open(executor, frame->parent, &frame->task, 1);
}

static bool look(struct pool_watch *pool_watch, uint64_t now)
{
    struct walk_watch *watch = container_of(pool_watch, struct walk_watch, watch);
    if (now < watch->next_look || atomic_load_explicit(&watch->frozen, memory_order_relaxed))
        return false;
    watch->next_look = now + STALL_PATIENCE / 2;
    const uint64_t mark = atomic_load_explicit(&watch->mark, memory_order_relaxed);
    if (mark == 0 || mark != watch->seen_mark) {
        watch->seen_mark = mark;
        watch->seen_at = now;
        return false;
    }
    if (now - watch->seen_at < atomic_load_explicit(&watch->patience, memory_order_relaxed))
        return false;
    atomic_store(&watch->frozen, true);
    pool_fence_all();
    if (atomic_load(&watch->mark) != mark)
        return false;
    struct frame *frame = atomic_load_explicit(&watch->frame, memory_order_relaxed);
    const uint32_t task = (uint32_t)mark - 1;
    if (plan_links(frame->unit)) {
        open_parents(NULL, frame);
        frame_open(NULL, frame, &task, 1);
        watch->taken = true;
    }
    return false;
}

/* True if the frames have been opened meanwhile. */
static bool end_watch(struct walk *walk)
{
    if (!walk->watched)
        return false;
    pool_watch_end(walk->executor->worker);
    walk->watched = false;
    atomic_store_explicit(&walk->watch->frozen, false, memory_order_relaxed);
    return walk->watch->taken;
}

static void begin_watch(struct walk *walk)
{
    walk->watch->watch.look = look;
    walk->watch->taken = false;
    walk->watched = true;
    pool_watch_begin(walk->executor->worker, &walk->watch->watch);
}

static void enter(struct walk *walk, struct frame *frame)
{
    const struct plan_unit *unit = frame->unit;
    walk->frame = frame;
    task_prepare(walk->executor, frame);
    if (!walk->may_share || frame->run->tiny)
        return;
    atomic_store_explicit(&walk->watch->frame, frame, memory_order_relaxed);
    atomic_store_explicit(&walk->watch->patience,
                          STALL_PATIENCE + (unit->task_count + (uint64_t)unit->operand_count / 2) *
                                               STALL_PATIENCE_PER_TASK,
                          memory_order_relaxed);
    if (!walk->watched && (!plan_is_chain(unit) || (frame->holds_back && is_inside_walk(frame))))
        begin_watch(walk);
}

static enum walk_turn give_way(struct walk *walk)
{
    end_watch(walk);
    open_parents(walk->executor, walk->frame);
    frame_open(walk->executor, walk->frame, NULL, 0);
    return WALK_OVER;
}

static bool give_way_to_lanes(struct walk *walk)
{
    const uint64_t task_ns = (walk->timed_at - walk->began) / walk->timed_steps;
    if (!lanes_suit_rest(walk->frame, task_ns))
        return false;
    end_watch(walk);
    return lanes_begin(walk->executor, walk->frame, task_ns);
}

static enum walk_turn await_memory(struct walk *walk, uint32_t task)
{
    end_watch(walk);
    mem_check(plan_links(walk->frame->unit));
    open_parents(walk->executor, walk->frame);
    frame_open(walk->executor, walk->frame, &task, 1);
    task_await_memory(walk->frame, task);
    return WALK_OVER;
}

/* ---- Looking up ---- */

/* Adds up what sharing would have saved, and says whether that has come to more than it costs. */
static bool has_lost_enough(struct walk *walk, uint64_t steps, uint64_t elapsed)
{
    const struct plan_unit *unit = walk->frame->unit;
    const uint64_t inputs = unit->operand_count / MAX(unit->task_count, 1U);
    const uint64_t bearable = steps * (WALK_SLOW_TASK + inputs * WALK_SLOW_PER_INPUT) *
                              (walk->frame->on_trial ? WALK_TRIAL_FACTOR : 1);
    const uint64_t tasks_left = unit->task_count - walk->frame->position;
    const uint64_t waking = walk->executor->worker->is_guest ? POOL_GUEST_TURN_NS : 0;
    const uint64_t patience =
        WALK_PATIENCE + waking + tasks_left * (1 + inputs) * WALK_PATIENCE_PER_TASK;
    /* A stretch of fast tasks forgives what came before; a single one among slow tasks does not. */
    const uint64_t kept = elapsed <= bearable && steps >= WALK_STRIDE ? 0 : walk->loss;
    walk->loss = kept + elapsed - MIN(kept + elapsed, bearable);
    return walk->watched && tasks_left > 1 &&
           walk->loss > MIN(patience, (uint64_t)WALK_MOST_PATIENCE);
}

/* Sets the stride by how long tasks take, and says whether the rest is better shared. */
static bool take_time(struct walk *walk)
{
    const uint64_t now = clock_now(), elapsed = now - walk->timed_at;
    const uint64_t steps = walk->steps - walk->timed_steps;
    const bool long_tasks = elapsed > steps * (POOL_TURN_NS / WALK_STRIDE);
    const bool slow = walk->may_share && has_lost_enough(walk, steps, elapsed);
    /* Many steps may have been slow only because the thread lost its core. A few more will tell. */
    const bool doubtful = slow && steps > WALK_STRIDE;
    const uint64_t stride = long_tasks ? 1 : MIN(4 * steps, WALK_CLOCK_STRIDE);
    walk->stride = (uint32_t)MIN(stride, WALK_STRIDE);
    walk->next_timing = walk->steps + (doubtful ? WALK_STRIDE : stride);
    walk->timed_steps = walk->steps;
    walk->timed_at = now;
    if (walk->may_share && walk->frame->holds_back && now - walk->began > WALK_SHARE_CALLS &&
        is_inside_walk(walk->frame) && pool_has_idle(walk->executor->worker))
        return true;
    return slow && !doubtful;
}

static enum walk_turn poll_walk(struct walk *walk)
{
    struct executor *executor = walk->executor;
    const uint32_t steps = walk->stride;
    walk->steps += steps;
    const bool share = executor->worker && walk->steps >= walk->next_timing && take_time(walk);
    walk->left = walk->stride;
    if (executor->worker)
        pool_count_tasks(executor->worker, steps);
    if (share && give_way_to_lanes(walk))
        return WALK_OVER;
    if (share && plan_links(walk->frame->unit))
        return give_way(walk);
    if (!executor_should_yield(executor, (int32_t)steps))
        return WALK_ON;
    end_watch(walk);
    executor_yield(executor, item_make(ITEM_WALK, walk->frame, 0, 0));
    return WALK_OVER;
}

/* ---- Walking ---- */

static inline void set_mark(struct walk_watch *watch, uint32_t count, uint32_t task)
{
    /* Release: whoever opens the frames sees all that the walk has done. */
    atomic_store_explicit(&watch->mark, (uint64_t)count << 32 | (task + 1), memory_order_release);
}

static inline bool clear_mark_and_find_frozen(struct walk_watch *watch)
{
    atomic_store_explicit(&watch->mark, 0, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return atomic_load_explicit(&watch->frozen, memory_order_relaxed);
}

/* After a task during which `frozen` was set. */
static enum walk_turn thaw(struct walk *walk, uint32_t task, enum task_step step)
{
    if (!end_watch(walk)) {
        begin_watch(walk);
        return WALK_ON;
    }
    if (step == STEP_SHORT)
        task_await_memory(walk->frame, task);
    else
        executor_defer(walk->executor, item_make(step == STEP_HELD ? ITEM_TASK : ITEM_RELEASE,
                                                 walk->frame, task, 0));
    return WALK_OVER;
}

/* The loop that a large graph of small kernels spends its time in: step(), for up to a stride of
 * plain tasks in a calm frame. It is compiled twice, as `bare` says whether the unit has only its
 * ops, and no `tasks`. */
static ALWAYS_INLINE enum walk_turn stride(struct walk *walk, bool bare)
{
    struct frame *frame = walk->frame;
    struct walk_watch *watch = walk->watch;
    struct kernel_call *call = &walk->executor->call;
    const struct run *run = frame->run;
    const struct plan_task *planned_tasks = bare ? frame->unit->ops : frame->unit->tasks;
    const uint32_t *order = frame->unit->graph->order;
    const uint32_t *task_ops = frame->unit->graph->task_ops.items;
    _Atomic uint8_t *states = frame->states;
    const uint32_t first = frame->position, count = ++watch->count;
    const uint32_t end = first + MIN(walk->left, frame->unit->task_count - first);
    uint32_t position = first, task = 0;
    enum task_step result = STEP_ENDED;
    bool frozen = false;
    do {
        task = order ? order[position] : position;
        const struct plan_task *planned = &planned_tasks[bare ? task_ops[task] : task];
        if (!bare && unlikely(!task_is_plain(planned)))
            break;
        position++;
        atomic_store_explicit(&states[task], TASK_RUNNING, memory_order_relaxed);
        set_mark(watch, count, task);
        const enum kernel_outcome outcome = bare ? task_call_bare(call, task, planned)
                                                 : task_call_kernel(call, frame, task, planned);
        if (unlikely(outcome != KERNEL_GAVE_SCALARS)) {
            result = task_finish_kernel(walk->executor, frame, task, outcome);
            frozen = clear_mark_and_find_frozen(watch);
            break;
        }
        atomic_store_explicit(&states[task], TASK_SUCCEEDED, memory_order_relaxed);
        frozen = clear_mark_and_find_frozen(watch);
    } while (likely(!frozen && position < end && !run_attention(run)));
    walk->left -= position - first;
    if (unlikely(frozen) && thaw(walk, task, result) == WALK_OVER)
        return WALK_OVER;
    frame->position = position;
    return unlikely(result == STEP_SHORT) ? await_memory(walk, task) : WALK_ON;
}

static NEVER_INLINE enum walk_turn stride_over_bare(struct walk *walk)
{
    return stride(walk, true);
}

/* Goes on into the next pass of a loop while that takes no more than moving a few scalars. */
static NEVER_INLINE enum walk_turn stride_over_tasks(struct walk *walk)
{
    struct frame *frame = walk->frame;
    enum walk_turn turn = WALK_ON;
    do
        turn = stride(walk, false);
    while (turn == WALK_ON && walk->left && frame->position == frame->unit->task_count &&
           call_next_pass_quickly(frame));
    return turn;
}

/* A tiny run, the only kind that the owner walks, has no use for a stage. */
static void set_stage(struct walk *walk, struct frame *frame)
{
    if (!frame->run->tiny && frame_wants_stage(frame))
        frame_set_stage(walk->executor, frame);
}

static enum walk_turn descend(struct walk *walk, struct frame *child)
{
    if (child->unit->walkable) {
        set_stage(walk, child);
        enter(walk, child);
        return WALK_ON;
    }
    end_watch(walk);
    open_parents(walk->executor, child);
    executor_defer(walk->executor, item_make(ITEM_BEGIN, child, 0, 0));
    return WALK_OVER;
}

/* Of kernels that run back to back, each span begins where the last ended, which halves the cost of
 * reading the time. */
static enum task_step start_traced(struct walk *walk, uint32_t task, struct frame **child)
{
    struct frame *frame = walk->frame;
    if (!frame->unit->flat || run_attention(frame->run) != ATTEND_TRACE ||
        frame_marks(frame) & ~MARK_BOXES) {
        walk->ticks = 0;
        return task_start(walk->executor, frame, task, child);
    }
    if (!walk->ticks || frame->position == 0)
        walk->ticks = tracer_ticks();
    return task_run_traced(walk->executor, frame, task, &walk->ticks);
}

static enum walk_turn step(struct walk *walk)
{
    struct frame *frame = walk->frame, *child = NULL;
    const uint32_t task = graph_ordered(frame->unit->graph, frame->position);
    walk->left--;
    /* A call changes which frames the walk has, so it can't be under a mark. It is quick. */
    const bool marked = walk->watched && plan_task(frame->unit, task)->action != ACTION_CALL;
    if (marked)
        set_mark(walk->watch, ++walk->watch->count, task);
    const enum task_step result = unlikely(frame->run->tracer)
                                      ? start_traced(walk, task, &child)
                                      : task_start(walk->executor, frame, task, &child);
    if (marked && clear_mark_and_find_frozen(walk->watch) && thaw(walk, task, result) == WALK_OVER)
        return WALK_OVER;
    if (unlikely(result == STEP_HELD)) {
        end_watch(walk);
        gate_hold(frame->run, item_make(ITEM_WALK, frame, 0, 0));
        return WALK_OVER;
    }
    if (unlikely(result == STEP_SHORT))
        return await_memory(walk, task);
    frame->position++;
    return result == STEP_CHILD ? descend(walk, child) : WALK_ON;
}

static enum walk_turn ascend(struct walk *walk)
{
    struct frame *frame = walk->frame, *parent = frame->parent;
    walk->left -= parent != NULL;
    if (parent && call_next_pass(walk->executor, frame)) {
        set_stage(walk, frame);
        return WALK_ON;
    }
    if (!is_inside_walk(frame)) {
        end_watch(walk);
        frame_end(walk->executor, frame);
        return WALK_OVER;
    }
    const uint32_t task = frame->task;
    task_conclude(parent, task, call_leave(walk->executor, frame));
    enter(walk, parent);
    return WALK_ON;
}

void walk_run(struct executor *executor, struct frame *frame)
{
    const struct run *run = frame->run;
    struct walk walk = {.executor = executor, .watch = &executor->walk, .stride = WALK_STRIDE};
    if (executor->worker) {
        walk.may_share =
            run->dispatch != DISPATCH_SERIAL && !run->ordered && executor->engine->worker_count > 1;
        walk.began = walk.timed_at = clock_now();
        /* The guest gets only runs that are expected to be short. */
        walk.stride = executor->worker->is_guest ? WALK_STRIDE : 1;
    }
    walk.left = walk.stride;
    enter(&walk, frame);
    enum walk_turn turn = WALK_ON;
    while (turn == WALK_ON) {
        frame = walk.frame;
        const struct plan_unit *unit = frame->unit;
        const bool ended = frame->position == unit->task_count;
        if (walk.left == 0 && (!ended || frame->parent))
            turn = poll_walk(&walk);
        else if (ended)
            turn = ascend(&walk);
        else if (!frame_is_calm(frame) ||
                 !task_is_plain(plan_task(unit, graph_ordered(unit->graph, frame->position))))
            turn = step(&walk);
        else
            turn = unit->tasks ? stride_over_tasks(&walk) : stride_over_bare(&walk);
    }
    if (executor->worker && walk.left < walk.stride)
        pool_count_tasks(executor->worker, walk.stride - walk.left);
}
