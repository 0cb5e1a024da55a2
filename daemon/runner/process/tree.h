/*
 * The calling process's descendants, as /proc shows them. In a child subreaper these are all the
 * processes that it ever started, wherever they moved. Listing reads a few files for each of them,
 * and nothing of the machine's other processes.
 */
#ifndef TASKLOOM_RUNNER_PROCESS_TREE_H
#define TASKLOOM_RUNNER_PROCESS_TREE_H

#include "base/clock.h"
#include "base/vec.h"
#include "runner/shared/attempt.h"

/* How often SIGKILL is sent again, for processes forked meanwhile. */
#define TREE_KILL_INTERVAL (20 * MILLISECOND)
/* How long to keep at it: a process may be stuck in the kernel, or have changed its user. */
#define TREE_KILL_PATIENCE (10 * SECOND)

/*
 * Makes the caller a subreaper, and returns a descriptor that is readable after a SIGCHLD; or -1.
 * It also blocks SIGXFSZ, so that a limit on file sizes is an error like a full disk.
 */
int tree_watch(void);
/* Clears that descriptor. Reap afterwards. */
void tree_acknowledge(int signals);

struct tree_process {
    pid_t pid, parent, group;
    bool ending; /* a zombie, or on its way to being one */
    bool has_execed;
    uint64_t threads, faults, resident_pages;
    uint64_t cpu_ticks; /* with those of the children that it has waited for */
    char name[16];
};

struct tree_processes {
    struct tree_process *items; /* parents before their children */
    size_t count, capacity;
};

/* Free the result with vec_fini(). */
struct tree_processes tree_list(void);

struct tree_names {
    size_t count;
    char text[RUNNER_MESSAGE_SIZE]; /* "sleep (pid 81), cat (pid 82) and 3 more" */
};

/* The descendants that are not ending; or, given two pipes, those that have either open. */
struct tree_names tree_describe(const int *pipes);

/* SIGKILL to all but the children that `spare`, if given, names, and those below. False if
 * there are surely none. */
bool tree_kill(bool (*spare)(void *context, pid_t child), void *context);

/* Stops every descendant: SIGTERM, and after a grace period SIGKILL until none is left. */
struct tree_stop {
    uint64_t kill_at; /* when tree_stop_continue() is next due; 0 before the beginning */
    uint64_t give_up_at;
};

/* A second call ends the grace period. */
void tree_stop_begin(struct tree_stop *stop, uint64_t grace_ns);
/* False once there is no point in waiting longer. */
bool tree_stop_continue(struct tree_stop *stop);

#endif
