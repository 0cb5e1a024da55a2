/* The pool's constants, each with what too low and too high would cost. Times are nanoseconds. */
#pragma once

/* Data that different threads write stays this far apart: two lines, as prefetchers fetch pairs. */
#define POOL_LINE 128

enum {
    POOL_MAX_WORKERS = 1024,
    /* Default spin before parking. Lower: bursts pay for wakes. Higher: idle cores burn. */
    POOL_SPIN_NS = 50000,
    /* How many times longer to spin while another worker is busy, and so may soon share. */
    POOL_ACTIVE_SPIN_FACTOR = 8,
    /* A spinner offers its core to other threads this often. Lower: system calls delay it.
     * Higher: it holds up the thread that it waits for when cores are oversubscribed. */
    POOL_YIELD_NS = 4000,
    /* The gap between a thief's sweeps grows to this. Lower: it keeps taking the cache lines that
     * busy workers write. Higher: ready work waits. */
    POOL_SWEEP_NS = 1000,
    /* A job's turn on a worker while others wait. Lower: switching costs. Higher: latency. */
    POOL_TURN_NS = 200000,
    /* The gap between looks at a watch by a spinning worker, and the first and longest gap for a
     * parked one. Lower: watched regions lose cache lines. Higher: stalls last. */
    POOL_LOOK_NS = 2000,
    POOL_NAP_NS = 100000,
    POOL_LONGEST_NAP_NS = 1000000,
    /* Naps with no watch in sight before the lookout sleeps for good. Lower: each short region
     * pays for a wake. Higher: an idle pool takes longer to fall silent. */
    POOL_IDLE_NAPS = 16,
    /* Parallel loops nested deeper than this on one worker run serially. */
    POOL_LOOP_DEPTH = 4,
    /* Threads for blocking calls, made on demand. Further calls queue. */
    POOL_MAX_BLOCKING_THREADS = 256,
};
