/* The pool as a job's function sees it. Everything here is for the worker's own thread, while it
 * runs an item. A stealing dispatcher's function looks like this:
 *
 *     do {
 *         run the item; pool_push() all its ready successors but one; pool_signal() if any;
 *         go on with that one, unless pool_should_yield(): then pool_push() it and return;
 *     } while (pool_next(worker, &item));
 *
 * Returning with items in the deque is always right: the pool runs, shares or shelves them. */
#ifndef TASKLOOM_POOL_WORKER_H
#define TASKLOOM_POOL_WORKER_H

#include "base/macros.h"
#include "pool/deque.h"
#include "pool/pool.h"

/* Pool-wide counts that hot paths read. Each has its own line, as they change at unlike rates. */
struct pool_counts {
    alignas(POOL_LINE) _Atomic uint32_t waiting;  /* jobs queued for a worker */
    alignas(POOL_LINE) _Atomic uint32_t parked;   /* workers asleep, or about to be */
    alignas(POOL_LINE) _Atomic uint32_t spinning; /* workers awake and looking for work */
};

struct pool_worker {
    struct pool *pool;
    uint32_t index; /* the key for per-thread state: below pool_size() + POOL_SPARES */
    bool is_guest;  /* see pool/guest.h: the workers are probably asleep, and best left so */

    /* The pool's own. */
    struct deque *deque;
    struct pool_counts *counts;
    const _Atomic uint32_t *rivals; /* not 0 if its turns have an end */
    _Atomic uint64_t tasks;
};

/* The slow halves of the inline functions below. */
void pool_wake(struct pool *pool);
bool pool_turn_is_over(struct pool_worker *worker);

/* Adds an item of the job being served. Spinning workers may steal it at once; parked ones learn
 * of it from pool_signal, or when the job's function returns. */
static inline void pool_push(struct pool_worker *worker, struct pool_item item)
{
    deque_push(worker->deque, item);
}

/* Call after a batch of pushes, before running anything that may be long. Either this sees a
 * worker that is parking, or that worker sees the items. Costs one fence when nobody sleeps. */
static inline void pool_signal(struct pool_worker *worker)
{
    deque_publish(worker->deque);
    if (atomic_load(&worker->counts->parked) != 0 && atomic_load(&worker->counts->spinning) == 0)
        pool_wake(worker->pool);
}

/* Whether another job is due this worker. One load, unless jobs are waiting. */
static inline bool pool_should_yield(struct pool_worker *worker)
{
    return atomic_load_explicit(worker->rivals, memory_order_relaxed) != 0 &&
           pool_turn_is_over(worker);
}

/* The newest item of this worker's deque; false if there is none or the turn is over. */
static inline bool pool_next(struct pool_worker *worker, struct pool_item *item)
{
    return !pool_should_yield(worker) && deque_pop(worker->deque, item);
}

/* A hint: some worker has nothing to do. */
static inline bool pool_has_idle(const struct pool_worker *worker)
{
    return atomic_load_explicit(&worker->counts->spinning, memory_order_relaxed) != 0 ||
           atomic_load_explicit(&worker->counts->parked, memory_order_relaxed) != 0;
}

/* Adds to the tasks that pool_worker_status reports. */
static inline void pool_count_tasks(struct pool_worker *worker, uint64_t count)
{
    uint64_t tasks = atomic_load_explicit(&worker->tasks, memory_order_relaxed);
    atomic_store_explicit(&worker->tasks, tasks + count, memory_order_relaxed);
}

/* Serves every job as an idle worker would, until `*done` is set, so that code which runs on the
 * pool can wait for work that it started. It never parks: use it for short, certain waits. */
void pool_help_until(struct pool_worker *worker, const _Atomic bool *done);

/* A watch lets idle workers notice that a region which shares nothing is slow or stuck.
 *
 * While it is set, idle workers call `look`, one at a time: every POOL_LOOK_NS while one spins,
 * and at least every POOL_LONGEST_NAP_NS when all are parked. `look` may inject items. It typically
 * compares the region's position with the one that it saved last time. Once it returns true the
 * watch is over, and that idle worker runs `item` as an item of the watched worker's job. */
struct pool_watch {
    bool (*look)(struct pool_watch *watch, uint64_t now_ns);
    struct pool_item item;
};

/* One watch per worker at a time. Each call costs about one atomic operation. */
void pool_watch_begin(struct pool_worker *worker, struct pool_watch *watch);

/* Waits out a look in progress; the pool never touches the watch afterwards. True if a look
 * returned true, so that `item` has run or will. */
bool pool_watch_end(struct pool_worker *worker);

/* A full memory barrier on every running thread of the process (membarrier, a few microseconds).
 * It lets a region get by with "store my position; compiler barrier; load the stop flag", while
 * the rare thread that takes over does "store the flag; pool_fence_all(); load the position". */
void pool_fence_all(void);

#endif
