/* One measurement of one runtime on one shape, made inside that runtime's own process. */
#ifndef TASKLOOM_TESTS_BENCH_HARNESS_TRIAL_H
#define TASKLOOM_TESTS_BENCH_HARNESS_TRIAL_H

#include "harness/runtime.h"

enum trial_mode {
    TRIAL_CHECK,  /* proves that each task runs once, after its parents, and finds peak memory */
    TRIAL_FIRST,  /* build and run */
    TRIAL_RERUN,  /* run a graph that has run before */
    TRIAL_LAUNCH, /* a parallel loop; only those that reach every thread count */
};

/* Task bodies that compute something. It must exist before the runtimes' processes start. */
struct checked_work {
    struct workload workload;
    void (*clear)(struct checked_work *work);    /* forgets the results, before each trial */
    bool (*is_right)(struct checked_work *work); /* checks them, after it */
};

struct trial {
    enum trial_mode mode;
    double task_ns; /* the mean length of a task, spread as the shape's durations; 0 is empty */
    bool jitter;    /* in each run, a random half of the tasks take ten times the others' time */
    uint64_t measure_ns; /* repeats for at least this long; a new graph first settles */
    uint32_t check_runs;
    struct checked_work *work; /* if set, what the tasks do, instead of `task_ns` */
};

struct outcome {
    double run_ns;      /* the mean of the repeats; NAN if the runtime gave up */
    double serial_ns;   /* the same tasks, called in a plain loop */
    double least_share; /* of the tasks, on the thread that ran fewest */
    double peak_bytes;  /* TRIAL_CHECK: what building and one run added to resident memory */
};

struct trial_track;

struct trial_track *track_create(const struct runtime *runtime,
                                 const struct runtime_options *options, const struct shape *shape);
struct outcome track_measure(struct trial_track *track, const struct trial *trial);

#endif
