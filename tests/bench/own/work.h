/* One computation of the suite `own` on one shape: the graph that a user would send to Taskloom,
 * the task body that the peers call in process, and the answers that both must give. */
#ifndef TASKLOOM_TESTS_BENCH_OWN_WORK_H
#define TASKLOOM_TESTS_BENCH_OWN_WORK_H

#include "harness/trial.h"
#include "service/session.h"

#define OWN_PLUGINS TASKLOOM_BUILD_DIR "/lib/bench-own"
#define OWN_PLUGIN OWN_PLUGINS "/bench-own-kernels.so"

enum own_function {
    OWN_MIX,        /* reads its parents' integers and returns one */
    OWN_MIX_1US,    /* the same, and then computes for a microsecond */
    OWN_INFERRED,   /* the same as OWN_MIX, from a kernel with `infer` */
    OWN_TENSORS,    /* the same, element by element, on 4 KiB */
    OWN_ARITHMETIC, /* the built-in `add`, with ones for missing parents: for two parents at most */
    OWN_SWEEP,      /* OWN_MIX as the instances of one task: for the shape "independent" */
};

struct own_options {
    enum own_function function;
    bool named;   /* every task has a name */
    bool private; /* the graph brings the plugin, instead of using the installed one */
};

struct own_work {
    struct checked_work checked; /* for the peers */
    struct own_options options;
    const struct shape *shape;
    uint32_t last;  /* the task that is the graph's output: the last in order */
    uint32_t width; /* how many numbers a task gives */
    uint64_t steps; /* of own_churn() in a microsecond */
    uint64_t *values, *expected;
    char (*names)[12];
};

struct own_work *own_work_create(const struct shape *shape, struct own_options options);
void own_work_destroy(struct own_work *work);

/* Empties the graph and builds the work in it. */
void own_work_build(const struct own_work *work, tl_graph *graph);
/* Waits for the reply to a call of that graph, checks its output, and releases it. */
void own_work_check_reply(const struct own_work *work, tl_reply *reply);
/* Calls a graph that also returns the value of every task, and checks them all. */
void own_work_check_every_task(const struct own_work *work, tl_client *client);

/* A daemon with default settings and the plugin installed. End it with session_stop(). */
void own_session_start(struct session *session);

#endif
