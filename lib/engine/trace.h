/* When and where the kernels of a run with `trace` ran. */
#ifndef TASKLOOM_ENGINE_TRACE_H
#define TASKLOOM_ENGINE_TRACE_H

#include "engine/engine.h"

/* These numbers are those of the wire. */
enum span_kind {
    SPAN_RUN = 1,
    SPAN_BUILD,
    SPAN_INFER,
    SPAN_SPILL
};

enum span_place {
    PLACE_WORKER = 1,
    PLACE_LANE,
    PLACE_OTHER /* a thread outside the pool, or a timer */
};

struct trace_span {
    /* Valid during the visit, and "" for what belongs to no task. A deep one begins with "...". */
    const char *path;
    uint32_t top;
    enum span_kind kind;
    enum span_place place;
    uint32_t track;
    enum task_state state;
    uint64_t start, duration; /* nanoseconds, on the monotonic clock */
};

/* Return false to stop. */
typedef bool span_visitor(void *data, const struct trace_span *span);

/* Visits the spans that have ended, in no particular order, and gives how many were not kept. Any
 * thread may call it while the run exists; it takes about 50 ns a span. */
uint64_t run_trace(struct run *run, span_visitor *visit, void *data);

/* The same in steps, for a run with `trace`. span_reader_advance() reads at most `*steps` spans,
 * takes those off, and gives true once there are no more. Destroying it gives the count. */
struct span_reader *span_reader_create(const struct run *run);
bool span_reader_advance(struct span_reader *reader, uint64_t *steps, span_visitor *visit,
                         void *data);
uint64_t span_reader_destroy(struct span_reader *reader);

#endif
