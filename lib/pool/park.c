/* Sleeping without losing a wake-up: announce, recheck, then sleep.
 *
 * Whoever publishes work then reads `parked` and `spinning`; a worker changes those and then looks
 * for work. All of it is sequentially consistent, so one of the two sees the other. A publisher
 * that sees a spinner wakes nobody, so the last spinner to leave, whether to sleep or to run
 * something, always rechecks. */
#include "pool/internal.h"

#include "pool/futex.h"

/* Each worker that finds work wakes up to this many more, so a large pool wakes as a tree. */
enum {
    WAKE_FAN_OUT = 2
};

/* How many workers could start now, counted no further than WAKE_FAN_OUT. */
static int64_t work_in_sight(const struct pool_thread *worker)
{
    const struct pool *pool = worker->view.pool;
    int64_t count = atomic_load(&pool->counts.waiting) ? WAKE_FAN_OUT : 0;
    const uint32_t in_sight = atomic_load(&pool->in_sight);
    for (uint32_t i = 0; i < in_sight && count < WAKE_FAN_OUT; i++) {
        const struct pool_thread *other = &pool->workers[i];
        count += deque_size(atomic_load(&other->deque));
        if (parallel_find(other, worker))
            count += WAKE_FAN_OUT;
    }
    return MIN(count, (int64_t)WAKE_FAN_OUT);
}

/* Under the lock. The worker counts as spinning from now, so that it is woken only once. */
static void rouse(struct pool *pool, struct pool_thread *worker)
{
    list_remove(&worker->sleeper);
    atomic_fetch_add(&pool->counts.spinning, 1);
    atomic_fetch_sub(&pool->counts.parked, 1);
    atomic_store(&worker->asleep, 0);
}

/* Passes over a worker that is pinned to the waker's own CPU, if there is another. */
static struct pool_thread *choose_sleeper(struct parking *parking)
{
    int here = sched_getcpu();
    list_each (&parking->sleepers, worker, struct pool_thread, sleeper) {
        const struct topology_cpu *cpu = atomic_load(&worker->cpu);
        if (!cpu || cpu->id != here)
            return worker;
    }
    return list_first(&parking->sleepers, struct pool_thread, sleeper);
}

void pool_wake(struct pool *pool)
{
    pthread_mutex_lock(&pool->parking.lock);
    struct pool_thread *worker = choose_sleeper(&pool->parking);
    if (worker)
        rouse(pool, worker);
    pthread_mutex_unlock(&pool->parking.lock);
    if (worker)
        futex_wake(&worker->asleep);
}

void park_notify(struct pool *pool)
{
    if (atomic_load(&pool->counts.parked) != 0 && atomic_load(&pool->counts.spinning) == 0)
        pool_wake(pool);
}

void park_stop_spinning(struct pool_thread *worker)
{
    struct pool *pool = worker->view.pool;
    uint32_t spinning = atomic_fetch_sub(&pool->counts.spinning, 1) - 1;
    if (atomic_load(&pool->counts.parked) == 0)
        return;
    int64_t wanted = work_in_sight(worker);
    if (wanted == WAKE_FAN_OUT)
        spinning = 0; /* there is plenty, and those already woken are slow to arrive */
    else if (!wanted && !atomic_load(&pool->parking.lookout) && watch_any(pool))
        wanted = 1;
    for (int64_t i = spinning; i < wanted; i++)
        pool_wake(pool);
}

static bool is_asleep(const struct pool_thread *worker)
{
    return atomic_load(&worker->asleep) != 0;
}

/* While watches are about, one sleeper naps and looks. True if it has taken `work`. */
static bool keep_lookout(struct pool_thread *worker, struct job_item *work)
{
    struct pool *pool = worker->view.pool;
    struct pool_thread *nobody = NULL;
    bool found = false;
    /* Giving up the post comes before the next check, as pool_watch_begin relies on a lookout. */
    while (!found && is_asleep(worker) && !atomic_load(&pool->parking.lookout) &&
           watch_recent(pool) &&
           atomic_compare_exchange_strong(&pool->parking.lookout, &nobody, worker)) {
        uint64_t nap = POOL_NAP_NS;
        for (int idle = 0; !found && idle < POOL_IDLE_NAPS && is_asleep(worker);) {
            futex_wait(&worker->asleep, 1, nap);
            found = watch_look(worker, clock_now(), work);
            idle = watch_recent(pool) ? 0 : idle + 1;
            nap = MIN(nap + nap / 4, (uint64_t)POOL_LONGEST_NAP_NS);
        }
        atomic_store(&pool->parking.lookout, NULL);
    }
    return found;
}

static void sleep_until_woken(struct pool_thread *worker)
{
    if (is_asleep(worker))
        futex_wait(&worker->asleep, 1, POOL_TRIM_NS);
    if (is_asleep(worker))
        deque_trim(worker->view.deque);
    while (is_asleep(worker))
        futex_wait(&worker->asleep, 1, 0);
}

bool park_worker(struct pool_thread *worker, struct job_item *work)
{
    struct pool *pool = worker->view.pool;
    pthread_mutex_lock(&pool->parking.lock);
    atomic_store(&worker->asleep, 1);
    list_push_front(&pool->parking.sleepers, &worker->sleeper);
    atomic_fetch_add(&pool->counts.parked, 1);
    atomic_fetch_sub(&pool->counts.spinning, 1);
    pthread_mutex_unlock(&pool->parking.lock);

    bool found = false;
    if (!work_in_sight(worker) && !atomic_load(&pool->stopping)) {
        atomic_store_explicit(&worker->state, POOL_PARKED, memory_order_relaxed);
        counter_bump(&worker->parks);
        found = keep_lookout(worker, work);
        if (!found)
            sleep_until_woken(worker);
        atomic_store_explicit(&worker->state, POOL_SPINNING, memory_order_relaxed);
    }
    if (is_asleep(worker)) {
        pthread_mutex_lock(&pool->parking.lock);
        if (is_asleep(worker))
            rouse(pool, worker);
        pthread_mutex_unlock(&pool->parking.lock);
    }
    return found;
}
