/* The gate holds a run's work back: all of it during a pause, all but one piece at a time under
 * the strategy `ordered`, and each task until it is asked for under `step`.
 *
 * In an ordered run every item waits here for the turn. The next to get it depends only on what is
 * waiting, so the order is the same in every run. */
#ifndef TASKLOOM_ENGINE_GATE_H
#define TASKLOOM_ENGINE_GATE_H

#include <pthread.h>

#include "base/heap.h"
#include "engine/engine.h"
#include "pool/pool.h"

struct gate {
    pthread_mutex_t lock;
    struct heap waiting;
    uint64_t arrivals;
    uint64_t steps; /* asked for and not yet taken */
    uint32_t turns; /* the item that runs, and the activities that keep the turn while they wait */
    bool paused, stepping;
    bool stalled; /* the next in turn is a task that may not start */
};

void gate_init(struct gate *gate);
void gate_fini(struct gate *gate);
/* Readies an empty gate for a new run. */
void gate_reset(struct run *run, bool paused, bool stepping);

/* Whether a kernel or an effect may start now. Saying yes uses up a step. */
bool gate_admits(struct run *run);
/* Keeps an item that was not admitted, until it may be. */
void gate_hold(struct run *run, struct pool_item item);

/* Ordered runs: queues an item for the turn, which it gives back first if it had kept it. */
void gate_queue(struct run *run, struct pool_item item, bool kept_turn);
/* Ordered runs: the item that has the turn leaves it with an activity. */
void gate_keep_turn(struct run *run);
/* Undoes that, for an activity that did not have to wait after all. */
void gate_return_turn(struct run *run);
/* Ordered runs: an item is done. Gives the next, or else drops the turn's hold on the run. */
bool gate_pass(struct run *run, struct pool_item *next);

/* For the owner, who holds the run. */
void gate_pause(struct run *run, bool paused);
bool gate_step(struct run *run);
/* Ends pausing and stepping, so that a cancelled run can wind down. */
void gate_open(struct run *run);
/* What keeps a ready task from starting. */
enum task_hold gate_explain(struct run *run);

#endif
