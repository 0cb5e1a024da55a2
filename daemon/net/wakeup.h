/* How other threads make the loop run a callback. A sleeping loop is woken through an eventfd. One
 * that is polling anyway watches a flag instead, which saves the sender a system call and the loop
 * two.
 *
 * uv_async_t does the first part, but a loop that has preempted a thread inside uv_async_send()
 * spins until that thread runs again. */
#ifndef TASKLOOM_NET_WAKEUP_H
#define TASKLOOM_NET_WAKEUP_H

#include "base/error.h"

#include <stdatomic.h>
#include <uv.h>

/* The flags are sequentially consistent. A sender sets `signalled` and then reads `watched`; the
 * loop clears `watched` and then reads `signalled`. So at least one of them sees the other's write,
 * and writes to the eventfd. A zeroed one may be checked and watched, and is never signalled. */
struct wakeup {
    atomic_bool signalled;
    atomic_bool watched;
    int fd;
    uv_poll_t poll;
    uv_check_t check; /* runs the callback at the end of the loop's turn */
    void (*callback)(void *data);
    void *data;
};

bool wakeup_init(struct wakeup *wakeup, uv_loop_t *loop, void (*callback)(void *data), void *data,
                 struct error *error);
/* Stops running the callback. The loop must run once more. */
void wakeup_close(struct wakeup *wakeup);
/* Once no thread can signal. */
void wakeup_fini(struct wakeup *wakeup);

/* The one call for any thread. Several signals may be served by one run of the callback. */
void wakeup_signal(struct wakeup *wakeup);

/* Runs the callback if there has been a signal, and says whether there had. */
bool wakeup_check(struct wakeup *wakeup);

/* While it is watched, the loop must not sleep. */
void wakeup_watch(struct wakeup *wakeup, bool watched);

#endif
