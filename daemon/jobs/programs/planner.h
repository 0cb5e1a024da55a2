/* Requests that bring a program to be compiled. Loop thread only. */
#ifndef TASKLOOM_JOBS_PROGRAMS_PLANNER_H
#define TASKLOOM_JOBS_PROGRAMS_PLANNER_H

#include "api/request.h"
#include "jobs/programs/compile.h"

/* compile_program() on the request's program. It fills in the order's `owner` and `program`. */
void compile_request(struct compiler *compiler, struct request *request, struct compile_order order,
                     compiled_fn *done, void *data);

/* Answers `check` and `plan`. */
struct planner {
    struct compiler *compiler;
    const struct pool *pool;
};

void planner_register(struct planner *planner, struct api *api);

#endif
