/* The length of the time slices that the kernel gives a thread. */
#ifndef TASKLOOM_BASE_SLICES_H
#define TASKLOOM_BASE_SLICES_H

#include <stdbool.h>

/* Asks for short slices for this thread, or for the usual ones. With short ones, a thread that
 * wakes preempts those that compute, though it gets no greater share of the core. One that polls
 * needs the usual ones: otherwise sched_yield() picks it again, and not the thread that it is
 * waiting for. Linux before 6.12 ignores this. */
void slices_use_short(bool wanted);

#endif
