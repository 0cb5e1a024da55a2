/* Work that the engine sends to a worker process, and what comes back.
 *
 * A registry with a `struct remote` has only stand-ins for its kernels. A run of a plan that was
 * compiled with it stays in this engine, but hands its plugins' kernels to the remote: one at a
 * time, or together with everything around them that has no effects. The remote carries each piece
 * to wherever evaluation.h can evaluate it, and brings back reports. It needs to know nothing of
 * runs, and the engine knows nothing of processes or sockets.
 *
 * All of this happens on the owner's thread, and none of it waits. */
#ifndef TASKLOOM_ENGINE_WORK_H
#define TASKLOOM_ENGINE_WORK_H

#include "engine/trace.h"

/* These numbers are those of the wire. */
enum work_kind {
    WORK_KERNEL,   /* one attempt of `kernel` on the inputs */
    WORK_GRADIENT, /* its gradient rule, on its inputs, its outputs, their gradients, and then bytes
                    * that are 1 for each input whose gradient is wanted */
    WORK_GRAPH,    /* the plan's top graph; the inputs are its parameters */
    WORK_TASK,     /* one call, switch, loop, grad or sweep; the inputs are its operands */
    WORK_CHAIN, /* `length` kernels from `task` on (see chain.h); the inputs are the first one's */
};

/* What the run's owner has done to it so far. */
struct work_control {
    enum stop stop;
    bool cancelled_first; /* the first stop was a cancel, and not one for failures */
    bool paused;
};

struct work_failure {
    const char *path, *message;
    uint32_t top;
};

struct work {
    enum work_kind kind;
    uint64_t job;     /* its id, or 0 for a call */
    const char *path; /* of the task; for a graph or a chain, what comes before its tasks' names */
    uint32_t graph, task;
    const struct value *inputs;
    uint32_t input_count;

    struct work_control control;
    enum stop tolerance; /* a stop of a higher level is to cancel it */
    int32_t priority;
    bool trace;
    bool discard; /* nothing will read its values */

    /* For a kernel or a gradient. */
    const struct kernel *kernel;
    uint32_t constants; /* bit i: input i is a constant of the graph */
    uint64_t timeout;   /* nanoseconds from the kernel's start, or 0 */

    /* For the other kinds. */
    struct plan *plan;
    uint32_t length;
    uint32_t numbering; /* of a chain: what its graph's first task is called, if it has no name */
    enum graph_dispatch dispatch;
    bool ordered;
    bool history;                        /* report the tasks inside calls too */
    uint32_t depth;                      /* of the calls around it */
    uint64_t max_fails;                  /* or 0 */
    const struct work_failure *failures; /* these kernels fail again without running */
    size_t failure_count;

    struct plan *origin; /* the run's first plan, whose program has the plugins' files */
    void *data;          /* the remote's own */
};

static inline bool work_is_one_kernel(const struct work *work)
{
    return work->kind <= WORK_GRADIENT;
}

/* A sweep among the tasks that the work was given. */
struct work_sweep {
    uint32_t task;
    struct span states;        /* a byte of enum task_state for each instance */
    const struct value *lists; /* in its first report: the values of its `each ... from` axes */
    uint32_t list_count;
};

/* A task inside a call. */
struct work_row {
    const char *path;
    uint32_t graph, task, top;
    enum task_state state;
};

/* Beside those of enum task_state: skipped by a condition, and not through a failure. */
enum {
    TASK_LEFT_OUT = TASK_STATE_COUNT
};

/* Everything in it is borrowed. Lists of failures and spans, and the stats, say what is new since
 * the last report. */
struct work_report {
    uint8_t state;       /* TASK_RUNNING in all but the last report */
    const char *message; /* why a kernel or a gradient failed */
    const struct value *values;
    uint32_t value_count;
    struct run_stats stats;
    const struct trace_span *spans;
    size_t span_count;
    uint64_t dropped_spans;

    /* For the other kinds. */
    uint32_t passed; /* of a chain: the tasks before the one that `state` and `values` are about */
    enum stop stop;  /* how far it is stopped, perhaps by itself */
    const struct work_failure *failures;
    size_t failure_count;
    bool has_tasks;     /* the rest is there, and replaces what earlier reports said */
    struct span states; /* WORK_GRAPH: a byte for each task, or none if all have succeeded */
    const struct work_sweep *sweeps;
    size_t sweep_count;
    const struct work_row *rows;
    size_t row_count;
};

/* The start of what registry_create_child() is given. Either function may end the work at once. */
struct remote {
    /* The work stays valid until its last report, or until it is given back. */
    void (*send)(struct remote *remote, struct work *work);
    /* work->control has changed. Work that is stopped beyond its tolerance must end soon. */
    void (*steer)(struct remote *remote, struct work *work);
    /* What keeps all of the remote's work waiting, for a person to read, or NULL. */
    const char *(*obstacle)(const struct remote *remote);
};

/* Nothing in a report is trusted. False if it makes no sense; the work is still out then. */
bool work_report(struct work *work, const struct work_report *report);

/* Ends a graph, a task or a chain that could not be evaluated whole. The engine then goes through
 * it itself, and sends the rest of the run's kernels one by one. */
void work_give_back(struct work *work);

#endif
