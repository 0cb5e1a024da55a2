/* A frame is one instance of a unit: its tasks' states and values. The top graph, added tasks, each
 * call and each loop have one, on the heap.
 *
 * A frame is first *walked*: one thread goes through it in order, with no counters, and descends
 * into its calls. *Opening* it gives the tasks that are left their counters and hands them to the
 * stealing dispatcher; from then on it is *counted*. The parents of a counted frame are counted. */
#ifndef TASKLOOM_ENGINE_FRAME_H
#define TASKLOOM_ENGINE_FRAME_H

#include "base/buffer.h"
#include "engine/run.h"
#include "engine/stage.h"

struct activity;
struct frame_stage;
struct tape;
struct trace_scope;

/* What has happened in a frame. Any mark but MARK_BOXES takes its tasks off the fast path. */
enum frame_mark {
    MARK_FAILED = 1 << 0,
    MARK_CANCELLED = 1 << 1,
    MARK_SKIPPED = 1 << 2,
    MARK_CLOSED = 1 << 3,   /* a loop's pass found its channel closed */
    MARK_DOOMED = 1 << 4,   /* its shapes don't fit, so nothing in it is to run */
    MARK_HOLLOW = 1 << 5,   /* a dry run has left some task without its value */
    MARK_FOLLOWED = 1 << 6, /* a top frame: tasks may be added that wait for its own */
    MARK_BOXES = 1 << 7,    /* some slot may hold a reference */
};

struct frame {
    struct run *run;
    const struct plan_unit *unit;
    struct frame *parent;      /* NULL at the top */
    struct activity *activity; /* the one that made it, if its task is one */
    struct activity *within;   /* that or the nearest above, if it is a sweep's instance */
    struct frame *outer; /* the nearest loop above, or else the outermost call above, or NULL */
    uint32_t task;       /* the one that it runs for, in the parent */
    uint32_t top;        /* at the top, its first task's number; else the enclosing one's */
    uint32_t depth;
    uint32_t culprit;      /* the task that it is doomed by */
    uint32_t position;     /* of its walk */
    uint64_t weight;       /* its tasks and those of its parents */
    uint64_t pass, passes; /* of a loop; `passes` is 0 for any other frame */

    _Atomic uint64_t scope_key; /* stands for its path, once replay.c has needed that; else 0 */
    _Atomic uint8_t marks;
    uint8_t tolerance; /* enum stop */
    bool counted;
    bool holds_back; /* it was called by a walk that may have other tasks ready */
    bool on_trial;   /* the tuner will compare its time with the other dispatchers' */
    bool reverses;   /* it is the reverse pass of a `grad` */
    bool abridged;   /* paths have its scope key in place of the calls since `outer` */
    bool resting;    /* a loop that has paused for a checkpoint */

    /* Each may be NULL. */
    _Atomic(struct frame_stage *) stage;
    struct tape *tape; /* of the `grad` that it is inside */
    const struct trace_scope *scope;
    struct file_frame *files;

    const struct value *condition; /* of a loop with `while` */
    struct value *values;
    _Atomic uint8_t *states;
    _Atomic uint32_t *readers; /* of each boxed value: those yet to finish */

    /* Once counted. */
    _Atomic uint32_t *pending; /* for each task and the end: the edges yet to arrive */
    const uint32_t *ready;     /* the tasks that could start when it was opened */
    struct list link;
};

/* A task in a frame, or one instance of it. */
struct site {
    struct frame *frame;
    uint32_t task;
    struct activity *activity; /* or NULL */
};

/* With every task waiting and no values. NULL without memory. */
struct frame *frame_create(struct executor *executor, struct run *run,
                           const struct plan_unit *unit);
void frame_destroy(struct executor *executor, struct frame *frame);
/* Makes every task wait again and drops their values; the parameters stay. */
void frame_reset(struct frame *frame);

/* Infers, builds and takes an arena, as far as the parameters allow. For a worker. */
void frame_set_stage(struct executor *executor, struct frame *frame);

static inline bool frame_wants_stage(const struct frame *frame)
{
    return frame->unit->plan->shaped && stage_is_wanted(frame->unit, frame->values) &&
           !(run_attention(frame->run) & (ATTEND_DRY | ATTEND_CRASHED | ATTEND_REMOTE));
}

/* Chooses a dispatcher and sets it going. */
void frame_begin(struct executor *executor, struct frame *frame);

/* Hands the tasks that have not ended to the stealing dispatcher, except for those in `running`:
 * whoever runs one of these calls steal_release() for it afterwards. No other thread may be
 * starting or ending tasks of the frame, whose unit must have its links. `executor` is the calling
 * thread's, or NULL. The frame may have ended on return, unless some task is running. */
void frame_open(struct executor *executor, struct frame *frame, const uint32_t *running,
                uint32_t running_count);

/* Once every task has ended: goes on with the next pass, the caller or the run's end. */
void frame_end(struct executor *executor, struct frame *frame);

static inline uint8_t frame_marks(const struct frame *frame)
{
    return atomic_load_explicit(&frame->marks, memory_order_relaxed);
}

/* Relaxed: those who need to see a mark follow, by an edge, the task that set it. */
static inline void frame_mark(struct frame *frame, enum frame_mark mark)
{
    if (frame_marks(frame) & mark)
        return;
    atomic_fetch_or_explicit(&frame->marks, (uint8_t)mark, memory_order_relaxed);
}

/* Takes the reference. */
static inline void frame_set_param(struct frame *frame, uint32_t index, struct value value)
{
    value_release(&frame->values[index]);
    frame->values[index] = value;
    if (value.boxed)
        frame_mark(frame, MARK_BOXES);
}

/* Whether its tasks may simply be run, with no look at their parents or at the run. */
static inline bool frame_is_calm(const struct frame *frame)
{
    return (run_attention(frame->run) | (frame_marks(frame) & ~(unsigned)MARK_BOXES)) == 0;
}

static inline uint8_t frame_state(const struct frame *frame, uint32_t task)
{
    return atomic_load_explicit(&frame->states[task], memory_order_relaxed);
}

static inline void frame_set_state(struct frame *frame, uint32_t task, uint8_t state)
{
    atomic_store_explicit(&frame->states[task], state, memory_order_relaxed);
}

static inline bool state_has_ended(uint8_t state)
{
    return state >= TASK_SUCCEEDED;
}

static inline enum task_state state_in_public(uint8_t state)
{
    return state == TASK_LEFT_OUT ? TASK_SKIPPED : (enum task_state)state;
}

/* The value of a slot or a constant. */
static inline const struct value *frame_operand(const struct frame *frame, uint32_t operand)
{
    const struct value *values =
        operand_kind(operand) == OPERAND_SLOT ? frame->values : frame->unit->constants.items;
    return &values[operand_index(operand)];
}

static inline uint32_t frame_top(const struct frame *frame, uint32_t task)
{
    return frame->parent ? frame->top : frame->top + task;
}

static inline const struct plan_task *site_task(const struct site *site)
{
    return plan_task(site->frame->unit, site->task);
}

static inline const struct plan_detail *site_detail(const struct site *site)
{
    return plan_detail(site->frame->unit, site_task(site));
}

/* ---- path.c ---- */

/* Appends the whole path. */
void site_append_path(const struct site *site, struct buffer *out);
/* Writes as much of the path's end as fits. Takes no lock and no memory. */
void site_short_path(const struct site *site, char *path, size_t size);
/* The same for a kernel_env. */
void frame_name_task(const struct kernel_call *call, char *name, size_t size);

/* ---- replay.c ---- */

/* Sets its `scope_key`. */
void frame_learn_scope(struct frame *frame);

/* ---- inspect.c ---- */

/* Adds the tasks of a frame that has ended to the run's history. */
void frame_remember(const struct frame *frame);

/* ---- visit.c ---- */

/* Under the run's lock, before the frame leaves `run->frames`. */
void visit_forget_frame(const struct frame *frame);

#endif
