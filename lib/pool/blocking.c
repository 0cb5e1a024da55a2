/* Threads for calls that block. One is added whenever all are busy, and they stay for reuse.
 * The first is started with the pool, so that a call always has one to wait for. */
#include "pool/internal.h"

#include "base/mem.h"

void blocking_init(struct pool *pool)
{
    pthread_mutex_init(&pool->blocking.lock, NULL);
    pthread_cond_init(&pool->blocking.changed, NULL);
}

void blocking_fini(struct pool *pool)
{
    struct blocking *blocking = &pool->blocking;
    pthread_mutex_lock(&blocking->lock);
    pthread_cond_broadcast(&blocking->changed);
    pthread_mutex_unlock(&blocking->lock);
    vec_each (&blocking->threads, thread)
        pthread_join(*thread, NULL);
    vec_fini(&blocking->threads);
    pthread_cond_destroy(&blocking->changed);
    pthread_mutex_destroy(&blocking->lock);
}

bool blocking_idle(struct pool *pool, uint64_t *begun)
{
    pthread_mutex_lock(&pool->blocking.lock);
    *begun = pool->blocking.begun;
    bool idle = pool->blocking.ended == *begun;
    pthread_mutex_unlock(&pool->blocking.lock);
    return idle;
}

static void *blocking_main(void *argument)
{
    struct pool *pool = argument;
    struct blocking *blocking = &pool->blocking;
    (void)pthread_setname_np(pthread_self(), "tl-blocking");
    pthread_mutex_lock(&blocking->lock);
    while (!atomic_load(&pool->stopping)) {
        struct pool_call *call = blocking->first;
        if (!call) {
            pthread_cond_wait(&blocking->changed, &blocking->lock);
            continue;
        }
        blocking->first = call->next;
        pthread_mutex_unlock(&blocking->lock);
        call->run(call);
        pthread_mutex_lock(&blocking->lock);
        blocking->ended++;
    }
    pthread_mutex_unlock(&blocking->lock);
    return NULL;
}

bool blocking_add_thread(struct pool *pool, struct error *error)
{
    pthread_t thread;
    if (!pool_start_thread(pool, &thread, blocking_main, pool, error))
        return false;
    mem_check(vec_push(&pool->blocking.threads, thread));
    return true;
}

void pool_call_blocking(struct pool *pool, struct pool_call *call)
{
    struct blocking *blocking = &pool->blocking;
    call->next = NULL;
    pthread_mutex_lock(&blocking->lock);
    *(blocking->first ? &blocking->last->next : &blocking->first) = call;
    blocking->last = call;
    uint64_t outstanding = ++blocking->begun - blocking->ended;
    size_t threads = blocking->threads.count;
    if (outstanding > threads && threads < POOL_MAX_BLOCKING_THREADS)
        (void)blocking_add_thread(pool, NULL);
    pthread_cond_signal(&blocking->changed);
    pthread_mutex_unlock(&blocking->lock);
}
