/* The benchmark harness: taskloom-bench SUITE... [--quick] [--json] [--case PATTERN].
 *
 * A suite is any C file of tests/bench that ends with BENCH_SUITE("name", function). Several files
 * may share a name. The function measures each case that bench_wants(), usually by bench_compare(),
 * and leaves no thread or process behind. A NAME.cmake beside it may add to the target
 * taskloom-bench, such as an optional library. Everything here is for the main thread. */
#ifndef TASKLOOM_TESTS_BENCH_HARNESS_BENCH_H
#define TASKLOOM_TESTS_BENCH_HARNESS_BENCH_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum bench_effort {
    BENCH_FULL,
    BENCH_QUICK, /* a whole suite within 45 s */
    BENCH_SMOKE, /* a whole suite within a second or two: only that it runs, not how fast */
};

struct bench_options {
    enum bench_effort effort;
    bool json;
    bool alone;         /* leave out the peers */
    bool verbose;       /* print every sample */
    const char *cases;  /* shell patterns, with commas between; NULL for all */
    const char *traces; /* a folder of WfFormat files, or NULL */
    const char *chart;  /* where the grain suite draws its chart, or NULL */
};

struct bench;

struct bench_suite {
    const char *name;
    void (*run)(struct bench *bench);
};

#define BENCH_SUITE(name, function) \
    static const struct bench_suite function##_suite = {name, function}; \
    static const struct bench_suite *const function##_entry \
        __attribute__((used, retain, section("bench_suites"))) = &function##_suite;

const struct bench_options *bench_options(const struct bench *bench);
bool bench_wants(const struct bench *bench, const char *name);
/* One of three sizes, by effort. */
uint64_t bench_size(const struct bench *bench, uint64_t full, uint64_t quick, uint64_t smoke);

/* As a `mean_target`: print the mean, which has no target. */
#define BENCH_MEAN_ONLY (-1.0)

struct bench_case {
    const char *name;
    const char *unit;
    bool rate;          /* more is better; otherwise less is */
    double target;      /* the least advantage that will do; 0 for none */
    double mean_target; /* for the geometric mean of the cases whose names agree up to the slash */
    unsigned rounds;    /* 0 for 5, or 3 when quick. A smoke run has one */
};

struct bench_contender {
    const char *name;
    /* One measurement, in the case's unit. NULL if this peer is missing, and NAN if it gave up. */
    double (*sample)(void *context);
    void *context;
};

/* Samples the contenders in turn, round after round, and reports the median of the first (ours)
 * against the best median of the rest. A peer over twice as bad as the best so far is dropped after
 * two rounds, or one when quick. Does nothing to a case that isn't wanted. */
void bench_compare(struct bench *bench, const struct bench_case *spec,
                   const struct bench_contender *contenders, size_t count);

/* Reports figures measured another way. `peer` is NAN if it is missing, and `peer_name` NULL if the
 * case has none. For an absolute limit, pass it as a peer named "limit", with a target of 1. */
void bench_report(struct bench *bench, const struct bench_case *spec, double ours, double peer,
                  const char *peer_name);

/* A remark for the reader, on standard error. */
void bench_note(const char *format, ...) PRINTF_LIKE(1, 2);
/* A wrong result or a broken set-up: says so and exits with 1. Children die with the program. */
_Noreturn void bench_fail(const char *format, ...) PRINTF_LIKE(1, 2);

/* Sorts the samples. `fraction` is 0.5 for the median. */
double bench_quantile(double *samples, size_t count, double fraction);

/* ---- Files and processes ---- */

/* An empty folder with a short path, removed at exit. Each call makes another. */
const char *bench_directory(void);
/* The path of one of the build's programs, such as "taskloom"; free it. */
char *bench_built(const char *name);
bool bench_installed(const char *program);

/* Like fork(), but the child is killed when this process ends. */
pid_t bench_fork(void);
/* Starts a program from PATH in `directory`, with standard output going to the file `output`. NULL
 * means here, and nowhere. */
pid_t bench_spawn(const char *const *argv, const char *directory, const char *output);
/* Runs one to its end, which must be a success, and gives the seconds that it took. */
double bench_execute(const char *const *argv, const char *directory, const char *output);
/* SIGTERM, and waits. */
void bench_stop(pid_t pid);

struct bench_daemon {
    pid_t pid;
    const char *directory;
    char socket[100];
};

/* Starts taskloomd in a fresh folder, or in `directory` if that is set, and waits until it accepts
 * connections. `flags` ends with NULL, or is NULL. End it with bench_stop(). */
void bench_daemon_start(struct bench_daemon *daemon, const char *const *flags);

/* A line of /proc/PID/status, such as "VmRSS", in bytes. */
uint64_t bench_memory(pid_t pid, const char *field);

#endif
