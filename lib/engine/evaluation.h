/* Evaluates what another engine has sent (see work.h), in this one, whose registry has the real
 * kernels. For the engine's owner. */
#ifndef TASKLOOM_ENGINE_EVALUATION_H
#define TASKLOOM_ENGINE_EVALUATION_H

#include "base/arena.h"
#include "engine/work.h"

struct evaluation;

/* Copies or retains what it needs. `tag` names it in crash notes. Messages about it come from
 * engine_next() with `data`; after each, and now and then, the owner asks for a report. */
struct evaluation *evaluation_start(struct engine *engine, const struct work *work, uint64_t tag,
                                    void *data, struct error *error);
void evaluation_steer(struct evaluation *base, struct work_control control);

enum report_depth {
    REPORT_FAILURES, /* only those, which is quick */
    REPORT_PROGRESS, /* takes time in proportion to the number of tasks */
    REPORT_END,      /* after MESSAGE_ENDED. Ask again until the state is not TASK_RUNNING */
};

/* False if there is nothing new. The report lasts until the arena is reset or this is called again.
 */
bool evaluation_report(struct evaluation *base, enum report_depth depth, struct arena *arena,
                       struct work_report *report);

/* After its last report. */
void evaluation_destroy(struct evaluation *base);

#endif
