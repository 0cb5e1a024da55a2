/* What the files that look into a run share. */
#ifndef TASKLOOM_ENGINE_INSPECT_H
#define TASKLOOM_ENGINE_INSPECT_H

#include "engine/sweep.h"
#include "engine/tracer.h"

/* A sweep inside a call shows this many instances, and beyond them those that are running. */
enum {
    INNER_INSTANCES = 1000
};

/* A visit of tasks. Whoever uses one holds the run's lock. */
struct visit {
    struct run *run;
    task_visitor *visitor;
    void *data;
    struct buffer path;
    struct durations durations;
    bool stopped;
};

static inline bool is_stand_in(const struct frame *frame, uint32_t task)
{
    return plan_task(frame->unit, task)->kind == TASK_EARLIER;
}

/* One that is inside a call is found only in a recorded run, and only until it ends. */
static inline struct sweep *sweep_at(const struct frame *frame, uint32_t task)
{
    return frame->parent ? map_get(&frame->run->sweeps, INNER_SWEEP_KEY(frame, task))
                         : map_get(&frame->run->sweeps, MAP_ID(frame->top + task));
}

/* Adds the task, or its instances, to `counts`. */
void frame_count_task(const struct frame *frame, uint32_t task, uint64_t counts[TASK_STATE_COUNT]);

/* Its path lasts until the next. */
struct task_view visit_view(struct visit *visit, struct frame *frame, uint32_t task);
/* Adds its message and duration, and gives it to the visitor. */
void visit_show(struct visit *visit, struct task_view *view);
void visit_remembered(struct visit *visit, const struct memory_of_task *task);

/* The part of run_visit() that is inside calls and loops, without durations. */
void run_visit_inner(struct run *run, task_visitor *visitor, void *data);
/* Adds tasks to the history while it has room, and takes the paths of those. */
void run_remember(struct run *run, struct memory_of_task *tasks, size_t count);

#endif
