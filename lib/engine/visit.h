/* run_visit() in steps, so that the owner of a large run can see to other things in between. Each
 * task is shown as it is when its turn comes. For the owner, and one visit of a run at a time. */
#ifndef TASKLOOM_ENGINE_VISIT_H
#define TASKLOOM_ENGINE_VISIT_H

#include "engine/engine.h"

/* Of the tasks that the run has now. It must be destroyed before the run is. */
struct visit_cursor *visit_cursor_create(struct run *run, uint64_t max_instances);
void visit_cursor_destroy(struct visit_cursor *cursor);

/* Goes on by at most `*steps` tasks, and takes those that it used off. True once it has ended. */
bool visit_cursor_advance(struct visit_cursor *cursor, uint64_t *steps, task_visitor *visitor,
                          void *data);

#endif
