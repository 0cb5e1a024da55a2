/* Exponential back-off, for whatever is tried again after a failure. */
#ifndef TASKLOOM_BASE_BACKOFF_H
#define TASKLOOM_BASE_BACKOFF_H

#include <stdint.h>

/* The pause after this many failures in a row: `first` after one, and twice as long after each
 * further one, up to `longest`. It is never less than `first`. */
static inline uint64_t backoff_delay(uint64_t first, uint32_t failures, uint64_t longest)
{
    uint64_t delay = first;
    for (uint32_t failure = 1; failure < failures && delay && delay < longest; failure++)
        delay = delay > longest / 2 ? longest : delay * 2;
    return delay;
}

#endif
