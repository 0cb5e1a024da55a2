/* A relay is one frame's pass through its lanes: how far each has come, and which are waiting.
 * lanes.c runs a lane; lanes_relay.c has all that happens under the lock, between stints.
 *
 * Neither a signal nor a task costs a fence. The rare side pays instead, with pool_fence_all():
 * a lane that gives up its worker sets `wanted`, fences and rechecks `reached`, while the signaller
 * sets `reached` and reads `wanted`. Dissolving pairs `frozen` with each `mark` in the same way. */
#ifndef TASKLOOM_ENGINE_LANES_RELAY_H
#define TASKLOOM_ENGINE_LANES_RELAY_H

#include "engine/executor.h"
#include "engine/lanes_timetable.h"

/* A mark is one of these, or the running step plus one. */
#define MARK_BETWEEN_TASKS UINT32_C(0)
#define MARK_AT_REST UINT32_MAX

struct lane_runner { /* NOLINT(clang-analyzer-optin.performance.Padding) */
    alignas(POOL_LINE) _Atomic uint32_t reached; /* steps finished, as of the last signal */

    /* Read at each step, and seldom written. */
    alignas(POOL_LINE) _Atomic uint32_t wanted; /* the least `reached` that resumes another lane */
    atomic_bool frozen;

    alignas(POOL_LINE) _Atomic uint32_t mark;
    uint32_t step, wait; /* the next of each; up to date while at rest */
    uint32_t shown;      /* the frame has the states of the steps before this */

    alignas(POOL_LINE) struct lane_relay *relay;
    const struct lane *lane;
    bool suspended; /* at `wait`, until another lane resumes it */
    bool caught;    /* it was in a task when the relay was dissolved */
    struct pool_call call;
    struct pool_watch watch;
    uint32_t seen_mark;
    uint64_t seen_at;
};

struct lane_relay {
    struct frame *frame;
    struct run *run;
    struct timetable *table;
    uint64_t *times;   /* NULL unless this pass times its tasks */
    bool may_dissolve; /* into stealing: the tuner chose lanes, not the user */
    bool lazy_states;  /* tasks are so short that neighbours' states would share a busy line */
    uint64_t patience; /* with a lane that is stuck in one task */
    uint32_t walked;   /* the tasks before this one had ended before it began */
    uint32_t count;

    alignas(POOL_LINE) pthread_mutex_t lock;
    uint32_t active; /* lanes that are running or queued */
    uint32_t unfinished;
    uint32_t suspensions;
    bool dissolved;
    struct lane_runner runners[];
};

/* Why a lane's stint ends. */
enum stint_end {
    STINT_FINISHED,
    STINT_WAITS,  /* too long, at its next wait */
    STINT_YIELDS, /* to another job */
    STINT_HELD,   /* the gate is shut */
    STINT_SHORT,  /* of memory, for which only the stealing dispatcher can wait */
    STINT_FROZEN,
};

/* With every lane whose first task has to wait suspended. NULL without memory. */
struct lane_relay *relay_create(struct frame *frame, uint64_t task_ns);

/* Has a lane run. `executor` has no worker on the communication lane's thread. */
void relay_queue(struct executor *executor, struct lane_runner *runner);

/* After a signal that has reached `wanted`: queues the lanes that can go on. */
void relay_resume(struct executor *executor, struct lane_runner *signaller);

/* Ends a stint, after which the relay, its frame and its run may be gone. */
void relay_rest(struct executor *executor, struct lane_runner *runner, enum stint_end why);

/* For a lane's watch: dissolves the relay when that lane is stuck in a task. */
bool relay_look(struct pool_watch *watch, uint64_t now);

/* If states are lazy, gives the frame those of the lane's steps before `step`. */
void runner_show_states(struct lane_runner *runner, uint32_t step);

/* Runs the communication lane. */
void runner_communicate(struct pool_call *call);

#endif
