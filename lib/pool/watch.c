/* Watches. The state word is a lock that the watched worker and the lookers contend for, which is
 * what lets a watch live on the watched worker's stack. */
#include "pool/internal.h"

#include <linux/membarrier.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    WATCH_NONE,
    WATCH_SET,
    WATCH_LOOKING,
    WATCH_TAKEN
};
enum {
    POLLS_PER_YIELD = 64
};

void pool_watch_begin(struct pool_worker *worker, struct pool_watch *watch)
{
    struct pool_thread *self = worker_of(worker);
    uint32_t begun = atomic_load_explicit(&self->watches_begun, memory_order_relaxed);
    atomic_store_explicit(&self->watches_begun, begun + !worker->is_guest, memory_order_relaxed);
    self->watch = watch;
    self->watched_job = worker_job(self);
    atomic_store(&self->watch_state, WATCH_SET);
    /* The guest's watches are left alone until pool_guest_overdue(). */
    if (worker->is_guest && !atomic_load(&worker->pool->guest.overdue))
        return;
    if (atomic_load(&worker->counts->parked) != 0 && !atomic_load(&worker->pool->parking.lookout))
        park_notify(worker->pool);
}

bool pool_watch_end(struct pool_worker *worker)
{
    struct pool_thread *self = worker_of(worker);
    for (unsigned polls = 1;; polls++) {
        uint32_t state = WATCH_SET;
        if (atomic_compare_exchange_strong(&self->watch_state, &state, WATCH_NONE))
            return false;
        if (state != WATCH_LOOKING) {
            atomic_store_explicit(&self->watch_state, WATCH_NONE, memory_order_relaxed);
            return state == WATCH_TAKEN;
        }
        if (polls % POLLS_PER_YIELD == 0)
            sched_yield();
        cpu_relax();
    }
}

static bool look_at(struct pool_thread *watched, uint64_t now, struct job_item *work)
{
    uint32_t state = atomic_load_explicit(&watched->watch_state, memory_order_relaxed);
    if (state != WATCH_SET ||
        now < atomic_load_explicit(&watched->next_look, memory_order_relaxed) ||
        !atomic_compare_exchange_strong(&watched->watch_state, &state, WATCH_LOOKING))
        return false;
    atomic_store_explicit(&watched->next_look, now + POOL_LOOK_NS, memory_order_relaxed);
    bool taken = watched->watch->look(watched->watch, now);
    if (taken)
        *work = (struct job_item){watched->watched_job, watched->watch->item};
    atomic_store(&watched->watch_state, taken ? WATCH_TAKEN : WATCH_SET);
    return taken;
}

bool watch_look(struct pool_thread *worker, uint64_t now, struct job_item *work)
{
    struct pool *pool = worker->view.pool;
    for (uint32_t i = 0, count = atomic_load(&pool->in_sight); i < count; i++)
        if (look_at(&pool->workers[i], now, work)) {
            worker->turn_start = now;
            return true;
        }
    return false;
}

bool watch_any(const struct pool *pool)
{
    for (uint32_t i = 0, count = atomic_load(&pool->in_sight); i < count; i++) {
        uint32_t state = atomic_load(&pool->workers[i].watch_state);
        if (state == WATCH_SET || state == WATCH_LOOKING)
            return true;
    }
    return false;
}

bool watch_recent(struct pool *pool)
{
    uint32_t begun = 0;
    for (uint32_t i = 0, count = atomic_load(&pool->in_sight); i < count; i++)
        begun += atomic_load_explicit(&pool->workers[i].watches_begun, memory_order_relaxed);
    if (begun == atomic_load_explicit(&pool->parking.watches_seen, memory_order_relaxed))
        return watch_any(pool);
    atomic_store_explicit(&pool->parking.watches_seen, begun, memory_order_relaxed);
    return true;
}

void pool_fence_all(void)
{
    /* pool_create has registered the process, after which this cannot fail. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0)
        abort();
}
