/* What the engine learns about a plan by running it: which dispatcher is fastest, and for lanes,
 * what each task costs. It hangs on the plan, and any worker may call. */
#ifndef TASKLOOM_ENGINE_TUNER_H
#define TASKLOOM_ENGINE_TUNER_H

#include "engine/frame.h"
#include "engine/tuner_trials.h"

struct timetable;

struct pool_worker;

struct tuner {
    pthread_mutex_t lock;
    struct trials trials;
    pthread_mutex_t planning; /* held while lanes are planned, and guards the rest */
    uint32_t unit_count;
    struct timetable *timetables[];
};

/* The plan's, made on first use. */
struct tuner *tuner_of(const struct frame *frame);

/* On a worker, as the top frame of an `auto` run begins. Serial means a walk that may give way. */
enum graph_dispatch tuner_choose(struct frame *frame, const struct pool_worker *worker);
/* As a top frame ends. It ignores a run that wasn't chosen for, or that failed or was disturbed. */
void tuner_record(const struct frame *frame);

#endif
