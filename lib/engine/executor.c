#include "engine/executor.h"

#include "base/mem.h"
#include "engine/activity.h"
#include "engine/lanes.h"

void executor_init(struct executor *executor, struct engine *engine)
{
    memset(executor, 0, sizeof *executor);
    executor->engine = engine;
    kernel_call_init(&executor->call, NULL, NULL, &executor->error);
    executor->call.placer = &stage_placer;
}

void executor_fini(struct executor *executor)
{
    for (size_t i = 0; i < FRAME_SIZES; i++) {
        for (struct frame *frame = executor->spare_frames[i], *next; frame; frame = next) {
            next = frame->parent;
            free(frame);
        }
    }
    vec_fini(&executor->stack);
    vec_fini(&executor->scratch);
}

static void enter(struct executor *executor, struct run *run, struct pool_worker *worker)
{
    executor->run = run;
    executor->ordered = run->ordered;
    executor->worker = executor->call.worker = worker;
    executor->call.env = &run->env;
}

static void perform(struct executor *executor, struct pool_item item)
{
    executor_signal(executor);
    switch (item_kind(item)) {
    case ITEM_BEGIN:
        frame_begin(executor, item.subject);
        break;
    case ITEM_WALK:
        walk_run(executor, item.subject);
        break;
    case ITEM_END:
        frame_end(executor, item.subject);
        break;
    case ITEM_ACTIVITY:
        activity_continue(executor, item.subject);
        break;
    case ITEM_LANE:
        lanes_continue(executor, item);
        break;
    default:
        steal_run(executor, item);
    }
}

/* The turn, and its hold on the run, go with the item if the worker is due to another run. */
static void serve_in_order(struct executor *executor, struct pool_item item)
{
    struct run *run = executor->run;
    for (;;) {
        perform(executor, item);
        if (!gate_pass(run, &item))
            return;
        if (pool_should_yield(executor->worker)) {
            pool_push(executor->worker, item);
            return;
        }
    }
}

void executor_serve(struct pool_job *job, struct pool_worker *worker, struct pool_item item)
{
    struct run *run = container_of(job, struct run, job);
    struct executor *executor = &run->engine->executors[worker->index];
    enter(executor, run, worker);
    atomic_store_explicit(&executor->serving, true, memory_order_relaxed);
    if (executor->ordered) {
        serve_in_order(executor, item);
    } else {
        do
            perform(executor, item);
        while (executor_take(executor, &item));
    }
    executor->pushed = false; /* the pool shares what is left */
    atomic_store_explicit(&executor->serving, false, memory_order_release);
}

struct executor *executor_borrow(struct run *run)
{
    struct executor *executor = run->engine->owner;
    enter(executor, run, NULL);
    executor->budget = run->files.is_large ? 0 : OWNER_BUDGET;
    return executor;
}

void executor_drain(struct executor *executor)
{
    struct pool_item item;
    while (executor_take(executor, &item))
        perform(executor, item);
    while (executor->stack.count)
        run_inject(executor->run, vec_pop(&executor->stack));
}

void run_schedule(struct run *run, struct pool_item item)
{
    if (run->ordered)
        gate_queue(run, item, false);
    else
        run_inject(run, item);
}

void executor_push_slowly(struct executor *executor, struct pool_item item)
{
    if (executor->ordered)
        gate_queue(executor->run, item, false);
    else
        mem_check(vec_push(&executor->stack, item));
}

void executor_defer(struct executor *executor, struct pool_item item)
{
    if (executor->ordered) {
        executor_push(executor, item);
        return;
    }
    if (executor->next.subject)
        executor_push(executor, executor->next);
    executor->next = item;
}

void executor_yield(struct executor *executor, struct pool_item item)
{
    if (executor->worker)
        executor_push(executor, item);
    else
        run_schedule(executor->run, item);
}

bool executor_take(struct executor *executor, struct pool_item *item)
{
    if (executor->next.subject) {
        *item = executor->next;
        executor->next.subject = NULL;
        if (!executor_should_yield(executor, 1))
            return true;
        executor_yield(executor, *item);
        return false;
    }
    if (executor->worker)
        return pool_next(executor->worker, item);
    if (executor->stack.count == 0 || executor_should_yield(executor, 1))
        return false;
    *item = vec_pop(&executor->stack);
    return true;
}
