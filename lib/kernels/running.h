/*
 * Which plugin call each thread is in, so that a crash or a kernel that ignores a cancel can be put
 * down to its task.
 *
 * Entering and leaving a call take no lock and no fence. The rare thread that wants to look at
 * another's call pays instead: it takes the list's lock, sets that thread's `inspected`, fences
 * every core, and reads its `call`. The owner clears `call` and then reads `inspected`. So either
 * the inspector finds no call, or the owner sees the flag and waits for the lock before it returns.
 */
#ifndef TASKLOOM_KERNELS_RUNNING_H
#define TASKLOOM_KERNELS_RUNNING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"
#include "base/macros.h"

struct kernel_call;
struct pool_worker;

/* A range of a parallel loop, which a thread runs for its own call or for another thread's. */
struct loop_range {
    const struct kernel_call *call;        /* NULL unless the loop is a plugin's */
    const struct kernel_call *interrupted; /* the thread's own call when the range began */
    struct pool_worker *worker;
};

struct plugin_thread {
    _Atomic(const struct kernel_call *) call; /* the innermost, or NULL */
    atomic_bool inspected;
    bool listed;
    const struct loop_range *range; /* the innermost, or NULL */

    /* Under the list's lock. */
    struct list link;
    uint64_t told_at; /* when an inspector first found `call` told to stop, or 0 */
};

extern _Thread_local struct plugin_thread this_thread __attribute__((tls_model("initial-exec")));

/* The slow halves of the two functions below. */
void running_list_thread(void);
void running_await_inspector(void);

/* Gives the call that this one is inside, for running_leave(). */
static inline const struct kernel_call *running_enter(const struct kernel_call *call)
{
    if (unlikely(!this_thread.listed))
        running_list_thread();
    const struct kernel_call *outer = atomic_load_explicit(&this_thread.call, memory_order_relaxed);
    /* Release: an inspector reads the call's members. */
    atomic_store_explicit(&this_thread.call, call, memory_order_release);
    return outer;
}

static inline void running_leave(const struct kernel_call *outer)
{
    atomic_store_explicit(&this_thread.call, outer, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(atomic_load_explicit(&this_thread.inspected, memory_order_relaxed)))
        running_await_inspector();
}

/* The range that this thread's innermost code belongs to, or NULL. */
const struct loop_range *running_range(void);

/* The call whose code this thread is in, if that is a plugin's. Safe in a signal handler. */
const struct kernel_call *running_call(void);

/* `told_at` starts as 0 for each call, and is the visitor's to keep a time in. */
typedef void running_visitor(const struct kernel_call *call, uint64_t *told_at, void *data);

/* Visits the call of every thread that is in one. None of them returns meanwhile. */
void running_visit(running_visitor *visit, void *data);

/* The same for the handler of a fatal signal: none of them ever returns, so that none is taken for
 * a success. It visits nothing if the list stays locked. */
void running_visit_and_hold(running_visitor *visit, void *data);

#endif
