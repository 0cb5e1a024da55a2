/* The parts of an answer to `why` that unfinished and finished jobs share. All memory is the
 * request's arena's. */
#ifndef TASKLOOM_VIEWS_WHY_H
#define TASKLOOM_VIEWS_WHY_H

#include "jobs/job.h"
#include "jobs/reports/snapshot.h"

enum {
    WHY_TASKS = 10, /* that are explained when none is named */
    WHY_LINKS = 100,
};

struct why {
    struct arena *arena;
    Wire__WhyReply reply;
    Wire__TaskWhy *task; /* the one being explained */
};

void why_begin_task(struct why *why, const char *path, Wire__TaskState state);
/* These give false once there is no room for more. A dependency that succeeded is left out. */
bool why_add_dependency(struct why *why, const char *path, Wire__TaskState state);
bool why_add_dependent(struct why *why, const char *path, Wire__TaskState state);

ProtobufCBinaryData why_text(struct why *why, const char *format, ...) PRINTF_LIKE(2, 3);

/* Says why the task is in a state that its dependencies or its end explain. `message` may be "". */
void why_explain_state(struct why *why, const char *message);

/* After that, for a command that has ended: adds why it had to run. `reason` may be empty. */
void why_explain_run(struct why *why, bool cached, struct span reason);

/* `path` may be "". */
bool why_explain_live(struct why *why, struct job *job, const char *path, struct error *error);
bool why_explain_finished(struct why *why, const struct snapshot *end, const char *path,
                          struct error *error);

#endif
