/*
 * One attempt inside a runner: its process, its pipes and logs, and its deadlines. The runner's
 * loop tells it what happened, and asks whether it is over.
 */
#ifndef TASKLOOM_RUNNER_PROCESS_EXECUTION_H
#define TASKLOOM_RUNNER_PROCESS_EXECUTION_H

#include <sys/resource.h>

#include "runner/process/meter.h"
#include "runner/process/spawn.h"
#include "runner/process/tree.h"
#include "runner/shared/log.h"

struct execution_stream {
    int log;     /* stays open from one attempt to the next */
    int reading; /* -1 once the output is closed */
    int writing; /* kept until the command exits, so that a silent one wakes the runner only once */
    struct checksum sum;
};

struct execution {
    struct spool_record record;
    int spool;
    struct execution_stream streams[RUNNER_STREAMS];
    pid_t child;       /* 0 once it is reaped */
    int status;        /* its wait status */
    bool has_children; /* the runner does: the child, or any that it left */
    uint64_t timeout_ns, grace_ns, output_limit;
    bool failed; /* the outcome already has its `end` and message */
    bool discarding;
    uint64_t settled_at; /* not 0 once it has ended, if it left processes */
    struct tree_stop stop;
    struct usage_meter meter;
    struct spawn spawn;
};

/*
 * Notes the start and spawns. `start` must last until the end. Takes `input`, which may be -1.
 * False means a shortage, which `shortage` names: then nothing has started and the spool has no
 * note of it.
 */
bool execution_begin(struct execution *execution, const struct start *start, int input,
                     struct error *shortage);

static inline bool execution_running(const struct execution *execution)
{
    return execution->record.kind == SPOOL_STARTED;
}

/* Collects children that have ended, those of earlier attempts too. */
void execution_reap(struct execution *execution);

/* Acts on what poll() said of a stream's pipe. True if the log grew. */
bool execution_drain(struct execution *execution, enum runner_stream stream, short events);

void execution_cancel(struct execution *execution);
/* Kills it with no grace period, in which it could grow further. */
void execution_kill_for_memory(struct execution *execution, uint64_t reserved);

/* Once it is over: true if a shortage kept its program from being run. It is then as if
 * execution_begin() had returned false. */
bool execution_take_back(struct execution *execution, struct error *shortage);

/* Acts on the time. True once the attempt is over, and `record` has its outcome. */
bool execution_advance(struct execution *execution);

/* Then notes the end and gets ready for the next, which can be done while the daemon thinks. */
void execution_conclude(struct execution *execution);

/* When execution_advance() is next due, or UINT64_MAX. */
uint64_t execution_deadline(const struct execution *execution);

#endif
