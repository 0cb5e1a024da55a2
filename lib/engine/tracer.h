/* Records a run's spans. Each worker appends to a track of its own, with no lock; other threads
 * share one. Times are in the processor's ticks, which cost half as much to read as the clock, and
 * are converted when they are looked at. */
#ifndef TASKLOOM_ENGINE_TRACER_H
#define TASKLOOM_ENGINE_TRACER_H

#include "base/clock.h"
#include "engine/frame.h"
#include "engine/trace.h"

struct tracer;
struct trace_scope;

static inline uint64_t tracer_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return clock_now();
#endif
}

/* Also has the run's kernel_env report builds, infers and spills. */
struct tracer *tracer_create(struct run *run);
void tracer_destroy(struct tracer *tracer);

/* Notes which task, instance and pass a frame is, at its beginning. `worker` is the calling
 * thread's, or NULL. */
void tracer_enter(struct pool_worker *worker, struct frame *frame);

/* Adds a task's span, from `began` ticks until now, which it gives. `lane` counts from 1, and is 0
 * for none. */
uint64_t tracer_add(struct pool_worker *worker, uint32_t lane, const struct site *site,
                    uint64_t began, bool succeeded);

/* Adds a span that a worker process reported, or counts those that it dropped. */
void tracer_import(struct tracer *tracer, const struct trace_span *span);
void tracer_count_dropped(struct tracer *tracer, uint64_t count);

/* How long kernels took, for run_visit(). */
struct durations {
    float *top; /* by top-level number */
    uint32_t top_count;
    struct span_reader *reader; /* NULL without `trace` */
    struct map nested;          /* by path, for a bounded number of the others */
};

void durations_init(struct durations *durations, struct run *run);
/* They are known once this has given true. See span_reader_advance(). */
bool durations_read(struct durations *durations, uint64_t *steps);
void durations_fini(struct durations *durations);
uint64_t durations_find(const struct durations *durations, const struct task_view *task);

#endif
