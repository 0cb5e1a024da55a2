/* Does the compiler's long work off the loop: each user's one piece at a time, in order. Loop
 * thread only. */
#ifndef TASKLOOM_JOBS_PROGRAMS_QUEUE_H
#define TASKLOOM_JOBS_PROGRAMS_QUEUE_H

#include "engine/files_draft.h"
#include "jobs/programs/compile.h"

/* With a `budget` of steps, it is called on the loop, and gives false if that is too few. With 0,
 * it is called on another thread, and does all of the work. */
typedef bool compiler_work_fn(void *data, uint64_t budget);
/* `error` is NULL unless the daemon is stopping, when the work may not have been done. */
typedef void compiler_done_fn(void *data, const struct error *error);

/* `done` is called once, on the loop. If the work is short, that is before this returns. */
void compiler_run(struct compiler *compiler, uid_t owner, compiler_work_fn *work,
                  compiler_done_fn *done, void *data);

#endif
