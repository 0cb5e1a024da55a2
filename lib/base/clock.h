/* Time, in nanoseconds. Any thread. */
#ifndef TASKLOOM_BASE_CLOCK_H
#define TASKLOOM_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now;
    (void)clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* For durations and deadlines: it never jumps, and all processes of one boot share it. */
static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* Since 1970, for dates shown to people. It may jump. */
static inline uint64_t clock_wall(void)
{
    return clock_read(CLOCK_REALTIME);
}

/* Rounds up, so that a timer never fires before its time. */
static inline uint64_t clock_milliseconds(uint64_t nanoseconds)
{
    return nanoseconds / MILLISECOND + (nanoseconds % MILLISECOND != 0);
}

#endif
