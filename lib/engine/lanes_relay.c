#include "engine/lanes_relay.h"

#include "base/mem.h"
#include "engine/call.h"
#include "engine/task.h"

enum {
    /* Lanes that give up their workers more often than this, each, are not getting them. */
    SUSPENSIONS_PER_LANE = 4,
    /* With tasks shorter than this, states reach the frame in batches. */
    LAZY_STATES_NS = 5000,
};

static const struct lane_wait *next_wait(const struct lane_runner *runner)
{
    return &runner->lane->waits.items[runner->wait];
}

static void want(struct lane_relay *relay, const struct lane_wait *wait)
{
    _Atomic uint32_t *wanted = &relay->runners[wait->lane].wanted;
    if (wait->count < atomic_load_explicit(wanted, memory_order_relaxed))
        atomic_store_explicit(wanted, wait->count, memory_order_relaxed);
}

static void seat_runners(struct lane_relay *relay)
{
    for (uint32_t i = 0; i < relay->count; i++) {
        struct lane_runner *runner = &relay->runners[i];
        const struct lane *lane = &relay->table->lanes->items[i];
        atomic_init(&runner->reached, 0);
        atomic_init(&runner->wanted, UINT32_MAX);
        atomic_init(&runner->frozen, false);
        atomic_init(&runner->mark, MARK_AT_REST);
        runner->step = runner->wait = runner->shown = runner->seen_mark = 0;
        runner->seen_at = 0;
        runner->relay = relay;
        runner->lane = lane;
        runner->suspended = lane_starts_late(lane);
        runner->caught = false;
        runner->call.run = runner_communicate;
        runner->watch.look = relay_look;
        relay->active += !runner->suspended;
    }
    for (uint32_t i = 0; i < relay->count; i++)
        if (relay->runners[i].suspended)
            want(relay, next_wait(&relay->runners[i]));
}

struct lane_relay *relay_create(struct frame *frame, uint64_t task_ns)
{
    uint64_t *times;
    struct timetable *table = timetable_acquire(frame, task_ns, &times);
    if (!table)
        return NULL;
    uint32_t count = table->lanes->count;
    struct lane_relay *relay = atomic_exchange(&table->spare, NULL);
    if (!relay)
        relay = aligned_alloc(POOL_LINE, sizeof(*relay) + count * sizeof(struct lane_runner));
    if (!relay) {
        if (times)
            timetable_learn(table, NULL);
        timetable_release(table);
        return NULL;
    }
    /* Until tasks have been timed, any one of them may be most of the work. */
    uint64_t longest = times ? table->mean_ns * frame->unit->task_count : table->longest_ns;
    *relay = (struct lane_relay){
        .frame = frame,
        .run = frame->run,
        .table = table,
        .times = times,
        .may_dissolve = frame->run->dispatch == DISPATCH_AUTO,
        .lazy_states = frame->unit->flat && table->mean_ns && table->mean_ns < LAZY_STATES_NS,
        .patience = STALL_PATIENCE + 2 * longest +
                    (uint64_t)frame->unit->task_count * STALL_PATIENCE_PER_TASK,
        .walked = frame->position,
        .count = count,
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .unfinished = count,
    };
    seat_runners(relay);
    return relay;
}

static void relay_destroy(struct lane_relay *relay)
{
    struct timetable *table = relay->table;
    pthread_mutex_destroy(&relay->lock);
    free(atomic_exchange(&table->spare, relay));
    timetable_release(table);
}

void runner_show_states(struct lane_runner *runner, uint32_t step)
{
    if (!runner->relay->lazy_states)
        return;
    struct frame *frame = runner->relay->frame;
    const uint32_t *steps = runner->lane->steps.items;
    const bool all_succeeded = frame_marks(frame) == 0;
    for (uint32_t i = runner->shown; i < step; i++)
        if (all_succeeded || !state_has_ended(frame_state(frame, steps[i] & STEP_TASK)))
            frame_set_state(frame, steps[i] & STEP_TASK, TASK_SUCCEEDED);
    runner->shown = step;
}

static struct pool_item lane_item(struct lane_runner *runner)
{
    return item_make(ITEM_LANE, runner, 0, 0);
}

static void offer(struct executor *executor, struct run *run, struct pool_item item)
{
    if (executor->worker)
        executor_push(executor, item);
    else
        run_inject(run, item);
}

void relay_queue(struct executor *executor, struct lane_runner *runner)
{
    struct run *run = runner->relay->run;
    if (runner->lane->kind == LANE_COMMUNICATION)
        pool_call_blocking(run->engine->options.pool, &runner->call);
    else
        offer(executor, run, lane_item(runner));
}

static bool can_go_on(const struct lane_relay *relay, const struct lane_runner *runner)
{
    const struct lane_wait *wait = next_wait(runner);
    return atomic_load(&relay->runners[wait->lane].reached) >= wait->count;
}

void relay_resume(struct executor *executor, struct lane_runner *signaller)
{
    struct lane_relay *relay = signaller->relay;
    /* Whoever holds the lock may be waiting for this lane's mark, and then it has been frozen. */
    while (pthread_mutex_trylock(&relay->lock) != 0) {
        if (atomic_load(&signaller->frozen))
            return;
        sched_yield();
    }
    atomic_store_explicit(&signaller->wanted, UINT32_MAX, memory_order_relaxed);
    for (struct lane_runner *runner = relay->runners; runner < relay->runners + relay->count;
         runner++) {
        if (!runner->suspended || &relay->runners[next_wait(runner)->lane] != signaller)
            continue;
        if (!can_go_on(relay, runner)) {
            want(relay, next_wait(runner));
            continue;
        }
        runner->suspended = false;
        relay->active++;
        relay_queue(executor, runner);
    }
    pthread_mutex_unlock(&relay->lock);
    executor_signal(executor);
}

/* Under the lock: hands whatever has not started to the stealing dispatcher. The relay holds the
 * run until its last lane has noticed. */
static void dissolve(struct lane_relay *relay)
{
    struct frame *frame = relay->frame;
    if (relay->dissolved || !plan_links(frame->unit))
        return;
    for (uint32_t i = 0; i < relay->count; i++)
        atomic_store(&relay->runners[i].frozen, true);
    pool_fence_all();
    uint32_t running[POOL_MAX_WORKERS + 1];
    uint32_t running_count = 0;
    for (struct lane_runner *runner = relay->runners; runner < relay->runners + relay->count;
         runner++) {
        uint32_t mark;
        while ((mark = atomic_load(&runner->mark)) == MARK_BETWEEN_TASKS)
            sched_yield();
        runner->caught = mark != MARK_AT_REST;
        runner_show_states(runner, runner->caught ? mark - 1 : runner->step);
        if (!runner->caught)
            continue;
        const uint32_t task = runner->lane->steps.items[mark - 1] & STEP_TASK;
        running[running_count++] = task;
        /* The lane has not said so itself, and may be stuck in this task for a long time. */
        if (relay->lazy_states)
            atomic_compare_exchange_strong(&frame->states[task], &(uint8_t){TASK_WAITING},
                                           TASK_RUNNING);
    }
    relay->dissolved = true;
    run_hold(relay->run);
    frame_open(NULL, frame, running, running_count);
}

bool relay_look(struct pool_watch *watch, uint64_t now)
{
    struct lane_runner *runner = container_of(watch, struct lane_runner, watch);
    struct lane_relay *relay = runner->relay;
    if (now - runner->seen_at < STALL_PATIENCE / 2)
        return false;
    uint32_t mark = atomic_load_explicit(&runner->mark, memory_order_relaxed);
    if (mark != runner->seen_mark || mark == MARK_BETWEEN_TASKS || mark == MARK_AT_REST) {
        runner->seen_mark = mark;
        runner->seen_at = now;
    } else if (now - runner->seen_at > relay->patience) {
        pthread_mutex_lock(&relay->lock);
        dissolve(relay);
        pthread_mutex_unlock(&relay->lock);
    }
    return false;
}

/* Under the lock. False if the event has come after all. */
static bool suspend(struct lane_runner *runner)
{
    struct lane_relay *relay = runner->relay;
    want(relay, next_wait(runner));
    pool_fence_all();
    runner->suspended = !can_go_on(relay, runner);
    return runner->suspended;
}

static void finish(struct executor *executor, struct lane_relay *relay)
{
    struct frame *frame = relay->frame;
    if (relay->times)
        timetable_learn(relay->table, frame_is_calm(frame) ? frame : NULL);
    relay_destroy(relay);
    frame->position = frame->unit->task_count;
    const bool again = frame->parent && call_next_pass(executor, frame);
    if (!executor->worker)
        run_inject(frame->run, item_make(again ? ITEM_BEGIN : ITEM_END, frame, 0, 0));
    else if (again)
        executor_defer(executor, item_make(ITEM_BEGIN, frame, 0, 0));
    else
        frame_end(executor, frame);
}

/* The frame may be gone by now, but the run is held. */
static void leave_dissolved(struct executor *executor, struct lane_runner *runner,
                            enum stint_end why)
{
    struct lane_relay *relay = runner->relay;
    struct run *run = relay->run;
    if (runner->caught) {
        runner_show_states(runner, runner->step);
        bool held = why == STINT_HELD || why == STINT_SHORT;
        uint32_t task = runner->lane->steps.items[runner->step - !held] & STEP_TASK;
        if (why == STINT_SHORT)
            task_await_memory(relay->frame, task);
        else
            offer(executor, run, item_make(held ? ITEM_TASK : ITEM_RELEASE, relay->frame, task, 0));
    }
    bool last = --relay->active == 0;
    pthread_mutex_unlock(&relay->lock);
    if (!last)
        return;
    if (relay->times)
        timetable_learn(relay->table, NULL);
    relay_destroy(relay);
    run_drop(run);
}

void relay_rest(struct executor *executor, struct lane_runner *runner, enum stint_end why)
{
    struct lane_relay *relay = runner->relay;
    if (why == STINT_SHORT)
        mem_check(plan_links(relay->frame->unit));
    pthread_mutex_lock(&relay->lock);
    relay->suspensions += why == STINT_WAITS && relay->may_dissolve && !relay->times;
    if (why == STINT_SHORT || relay->suspensions > SUSPENSIONS_PER_LANE * relay->count)
        dissolve(relay);
    if (relay->dissolved) {
        leave_dissolved(executor, runner, why);
        return;
    }
    runner_show_states(runner, runner->step);
    bool over = why == STINT_FINISHED && --relay->unfinished == 0;
    bool rests = why == STINT_FINISHED || (why == STINT_WAITS && suspend(runner));
    relay->active -= rests;
    pthread_mutex_unlock(&relay->lock);
    if (over)
        finish(executor, relay);
    else if (why == STINT_HELD)
        gate_hold(relay->run, lane_item(runner));
    else if (!rests)
        relay_queue(executor, runner);
}
