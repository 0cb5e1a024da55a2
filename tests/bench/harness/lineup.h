/* Taskloom's engine and the task libraries, side by side on one shape.
 *
 * Each runs in a process of its own, which is stopped except during its trials: no runtime's
 * spinning threads or used heap can touch another's figures. */
#ifndef TASKLOOM_TESTS_BENCH_HARNESS_LINEUP_H
#define TASKLOOM_TESTS_BENCH_HARNESS_LINEUP_H

#include "harness/bench.h"
#include "harness/trial.h"

/* The plain ones have a thread for each usable core. */
enum entrant_id {
    ENTRANT_TASKLOOM,
    ENTRANT_TASKLOOM_STEALING,
    ENTRANT_TASKFLOW,
    ENTRANT_ONETBB,
    ENTRANT_OPENMP,
    ENTRANT_TASKFLOW_SERIAL,
    ENTRANT_ONETBB_LIGHTWEIGHT, /* drops out of the graphs on which it overflows its stack */
    ENTRANT_COUNT
};

/* Sets of libraries. */
enum {
    LINEUP_PARALLEL = 1 << ENTRANT_TASKFLOW | 1 << ENTRANT_ONETBB | 1 << ENTRANT_OPENMP,
    LINEUP_ALL = LINEUP_PARALLEL | 1 << ENTRANT_TASKFLOW_SERIAL,
};

struct entrant {
    struct lineup *lineup;
    enum entrant_id id;
    char name[24];
    uint32_t threads;
    bool missing, gave_up;
    pid_t pid; /* 0 until its first trial */
    int channel;
    double peak_bytes; /* from its checking pass */
};

struct lineup {
    const struct shape *shape;
    struct trial trial; /* what the samplers below run */
    uint64_t patience_ns;
    struct entrant entrants[ENTRANT_COUNT];
};

struct lineup *lineup_create(const struct bench *bench, const struct shape *shape);
void lineup_destroy(struct lineup *lineup);

/* An entrant's first trial is preceded by its checking pass. `run_ns` is NAN if it is missing, or
 * has ever taken so long that it was given up on. */
struct outcome entrant_measure(struct entrant *entrant, const struct trial *trial);

/* Samplers, whose context is an entrant: nanoseconds and peak bytes, for each task. */
double entrant_time(void *context);
double entrant_memory(void *context);

/* Compares `ours` with the best of a set of libraries, each measured by `sample`. */
void lineup_compare(struct bench *bench, const struct bench_case *spec, struct lineup *lineup,
                    struct bench_contender ours, unsigned libraries, double (*sample)(void *));

static inline struct bench_contender entrant_contender(struct entrant *entrant,
                                                       double (*sample)(void *))
{
    return (struct bench_contender){entrant->name, entrant->missing ? NULL : sample, entrant};
}

/* Says which libraries are missing. */
void lineup_note_missing(void);

#endif
