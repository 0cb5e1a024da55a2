/* An executor is a thread's means of doing the engine's work. Each worker has one, and so has the
 * owner, who does bookkeeping and tiny kernels on the spot because that is cheaper than a wake.
 *
 * Work is a chain of items. Nothing recurses along the graph: what follows from an item is another
 * item, or the next turn of a loop. */
#ifndef TASKLOOM_ENGINE_EXECUTOR_H
#define TASKLOOM_ENGINE_EXECUTOR_H

#include "engine/frame.h"
#include "engine/tuning.h"
#include "pool/worker.h"

/* An item's subject is a frame, but for the last two. Its word holds the kind and two numbers. */
enum item_kind {
    ITEM_TASK,    /* start the task `first` */
    ITEM_READY,   /* start the frame's `ready` tasks from `first` up to `end` */
    ITEM_EDGES,   /* arrive along the edges from `first` up to `end` */
    ITEM_RELEASE, /* the task `first` has ended: arrive along its edges */
    ITEM_BEGIN,
    ITEM_WALK, /* go on with a walk */
    ITEM_END,
    ITEM_ACTIVITY, /* take an activity's next step */
    ITEM_LANE,     /* go on with a lane */
};

enum {
    ITEM_BITS = 30,
    ITEM_MASK = (1 << ITEM_BITS) - 1
};

static inline struct pool_item item_make(enum item_kind kind, void *subject, uint32_t first,
                                         uint32_t end)
{
    return (struct pool_item){subject, (uint64_t)kind << (2 * ITEM_BITS) |
                                           (uint64_t)end << ITEM_BITS | first};
}

static inline enum item_kind item_kind(struct pool_item item)
{
    return (enum item_kind)(item.word >> (2 * ITEM_BITS));
}

static inline uint32_t item_first(struct pool_item item)
{
    return item.word & ITEM_MASK;
}

static inline uint32_t item_end(struct pool_item item)
{
    return (item.word >> ITEM_BITS) & ITEM_MASK;
}

/* What a walk shows to idle workers, by writer. See walk.c. */
struct walk_watch {
    alignas(POOL_LINE) _Atomic uint64_t mark; /* a count and the running task; 0 between tasks */
    _Atomic(struct frame *) frame;
    _Atomic uint64_t patience;
    uint32_t count;

    alignas(POOL_LINE) atomic_bool frozen; /* the walk must end its watch before going on */

    alignas(POOL_LINE) struct pool_watch watch;
    uint64_t seen_mark, seen_at, next_look;
    bool taken;
};

struct executor {
    struct engine *engine;
    struct pool_worker *worker; /* NULL for the owner's */
    struct run *run;
    bool ordered;          /* the run's, kept here as the run may end while this goes on */
    atomic_bool serving;   /* so that the engine is not destroyed under it */
    bool may_block;        /* it is a communication lane's, on a thread of its own */
    uint32_t lane;         /* the one that it is running, from 1, for traces; else 0 */
    bool pushed;           /* since parked workers were last told */
    struct pool_item next; /* to do before anything else, unless its subject is NULL */

    int32_t budget;              /* the owner's */
    VEC(struct pool_item) stack; /* the owner's stand-in for a deque */

    struct kernel_call call;
    VEC(struct value) scratch; /* a kernel's inputs, or the values that a loop carries */
    struct frame *spare_frames[FRAME_SIZES];
    uint8_t spare_counts[FRAME_SIZES];
    struct error error; /* of the task that has just failed */

    struct walk_watch walk;
};

void executor_init(struct executor *executor, struct engine *engine);
void executor_fini(struct executor *executor);

/* A run's function for the pool. */
void executor_serve(struct pool_job *job, struct pool_worker *worker, struct pool_item item);

/* The owner brackets its work on a run, which it holds, with these. */
struct executor *executor_borrow(struct run *run);
void executor_drain(struct executor *executor);

/* From a thread that has no executor at hand. */
void run_schedule(struct run *run, struct pool_item item);

void executor_push_slowly(struct executor *executor, struct pool_item item);

/* Offers an item to any worker. This one takes the newest first. */
static inline void executor_push(struct executor *executor, struct pool_item item)
{
    if (unlikely(!executor->worker || executor->ordered)) {
        executor_push_slowly(executor, item);
        return;
    }
    pool_push(executor->worker, item);
    executor->pushed = true;
}

/* Makes an item the one that this executor does next, out of other workers' reach. */
void executor_defer(struct executor *executor, struct pool_item item);

/* Call before anything that may take long. */
static inline void executor_signal(struct executor *executor)
{
    if (executor->pushed) {
        executor->pushed = false;
        pool_signal(executor->worker);
    }
}

/* Whether to put the work down, after `tasks` more tasks. */
static inline bool executor_should_yield(struct executor *executor, int32_t tasks)
{
    return executor->worker ? pool_should_yield(executor->worker) : (executor->budget -= tasks) < 0;
}

/* Leaves an item to the pool. The work that is at hand must be put down. */
void executor_yield(struct executor *executor, struct pool_item item);

/* Takes the next item unless there is none or it is time to yield. */
bool executor_take(struct executor *executor, struct pool_item *item);

/* Room for `count` values, whose content lasts until the next call. */
static inline struct value *executor_scratch(struct executor *executor, size_t count)
{
    if (unlikely(!vec_reserve(&executor->scratch, count + 1)))
        return NULL;
    return executor->scratch.items;
}

/* ---- The dispatchers: walk.c and steal.c ---- */

/* Goes on from the frame's position, into its calls and out into its parents while they are not
 * counted. */
void walk_run(struct executor *executor, struct frame *frame);

/* Does an item of a counted frame, and then whatever else of that frame comes next. */
void steal_run(struct executor *executor, struct pool_item item);

/* A task of a counted frame has ended elsewhere. */
static inline void steal_release(struct executor *executor, struct frame *frame, uint32_t task)
{
    executor_defer(executor, item_make(ITEM_RELEASE, frame, task, 0));
}

#endif
