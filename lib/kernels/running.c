#include "kernels/running.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "base/mem.h"
#include "pool/worker.h"

enum {
    HANDLER_STACK_SIZE = 64 * 1024,
    /* How long a signal handler waits for the list, which its own thread may have locked. */
    LOCK_TRIES = 100,
    LOCK_PAUSE_NS = 1000000,
};

_Thread_local struct plugin_thread this_thread;

/* Every thread that has run a plugin's code. A signal handler must find it, so it is global. */
static struct {
    pthread_mutex_t lock;
    struct list all;
    pthread_once_t once;
    pthread_key_t key; /* its destructor takes an ending thread off the list */
} threads = {.lock = PTHREAD_MUTEX_INITIALIZER, .once = PTHREAD_ONCE_INIT};

static _Thread_local void *handler_stack;

static void unlist_thread(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&threads.lock);
    list_remove(&this_thread.link);
    pthread_mutex_unlock(&threads.lock);
    this_thread.listed = false;
    if (handler_stack)
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    free(handler_stack);
    handler_stack = NULL;
}

static void create_key(void)
{
    mem_check(pthread_key_create(&threads.key, unlist_thread) == 0);
}

/* The crash handler needs a stack of its own, as the thread's may be the one that overflowed. */
static void give_handler_a_stack(void)
{
    stack_t stack;
    if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE))
        return;
    handler_stack = mem_must(malloc(HANDLER_STACK_SIZE));
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = HANDLER_STACK_SIZE}, NULL);
}

void running_list_thread(void)
{
    if (this_thread.listed)
        return;
    this_thread.listed = true;
    pthread_once(&threads.once, create_key);
    mem_check(pthread_setspecific(threads.key, &this_thread) == 0);
    give_handler_a_stack();
    pthread_mutex_lock(&threads.lock);
    list_push_back(&threads.all, &this_thread.link);
    pthread_mutex_unlock(&threads.lock);
}

void running_await_inspector(void)
{
    pthread_mutex_lock(&threads.lock);
    atomic_store(&this_thread.inspected, false);
    this_thread.told_at = 0;
    pthread_mutex_unlock(&threads.lock);
}

const struct loop_range *running_range(void)
{
    const struct loop_range *range = this_thread.range;
    return range && range->interrupted == atomic_load(&this_thread.call) ? range : NULL;
}

const struct kernel_call *running_call(void)
{
    const struct loop_range *range = running_range();
    return range && range->call ? range->call : atomic_load(&this_thread.call);
}

static void visit_locked(running_visitor *visit, void *data)
{
    bool any = false;
    list_each (&threads.all, thread, struct plugin_thread, link) {
        if (atomic_load(&thread->call)) {
            atomic_store(&thread->inspected, true);
            any = true;
        }
    }
    if (!any)
        return;
    pool_fence_all();
    list_each (&threads.all, thread, struct plugin_thread, link) {
        const struct kernel_call *call = atomic_load(&thread->call);
        if (call && atomic_load(&thread->inspected))
            visit(call, &thread->told_at, data);
    }
}

void running_visit(running_visitor *visit, void *data)
{
    pthread_mutex_lock(&threads.lock);
    visit_locked(visit, data);
    pthread_mutex_unlock(&threads.lock);
}

void running_visit_and_hold(running_visitor *visit, void *data)
{
    for (int tries = 0; tries < LOCK_TRIES; tries++) {
        if (pthread_mutex_trylock(&threads.lock) == 0) {
            visit_locked(visit, data);
            return;
        }
        (void)nanosleep(&(struct timespec){.tv_nsec = LOCK_PAUSE_NS}, NULL);
    }
}
