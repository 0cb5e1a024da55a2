/*
 * Gives a graph's intermediates offsets in one arena. Two share memory only if the dependencies
 * alone put every use of one before the making of the other, so every dispatcher is safe.
 *
 * A room is a place for a slot's value, or for a task's scratch.
 */
#ifndef TASKLOOM_PLAN_MEMORY_H
#define TASKLOOM_PLAN_MEMORY_H

#include "plan/plan.h"

static inline size_t arena_room_count(const struct plan_unit *unit)
{
    return (size_t)unit->slot_count + unit->task_count;
}

/* The room for a task's output, or with `index` past its outputs for its scratch. */
static inline size_t arena_room_of(const struct plan_unit *unit, uint32_t task, uint32_t index)
{
    const struct plan_task *entry = plan_task(unit, task);
    return index < entry->slot_count ? entry->slot + index : (size_t)unit->slot_count + task;
}

struct arena_needs {
    const size_t *sizes;    /* for each room; 0 if it needs none, or that is not known */
    const bool *same_shape; /* for each task: its output 0 has the type and shape of its input 0 */
};

struct arena_room {
    size_t offset, size; /* the size is 0 if it is not in the arena */
    uint32_t number;     /* counts those that are */
    bool eligible;       /* it would be, if it had a size: only plain kernels ever see its value */
};

struct arena_plan {
    size_t size;
    size_t outside; /* the known sizes of what is not in the arena, in all */
    size_t serial;  /* the most of it that is live at once when tasks run one by one, in order */
    uint32_t placed;
    struct arena_room rooms[];
};

/* For free(). NULL without memory. */
struct arena_plan *arena_plan_create(const struct plan_unit *unit, const struct arena_needs *needs);

/*
 * Proves, sharing nothing with the planner, that no room is too small or outside the arena, that
 * no value in it leaves the frame, and that none is overwritten while it may be read. It is exact,
 * and takes time that is quadratic in the graph.
 */
bool arena_plan_verify(const struct plan_unit *unit, const struct arena_needs *needs,
                       const struct arena_plan *plan, struct error *error);

#endif
