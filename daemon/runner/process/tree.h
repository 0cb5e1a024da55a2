/*
 * The calling process's descendants, as /proc shows them. In a child subreaper these are all the
 * processes that it ever started, wherever they moved. Listing reads all of /proc, so it is for
 * rare events.
 */
#ifndef TASKLOOM_RUNNER_PROCESS_TREE_H
#define TASKLOOM_RUNNER_PROCESS_TREE_H

#include <sys/types.h>

#include "base/clock.h"
#include "base/vec.h"

/* How often SIGKILL is sent again, for processes forked meanwhile. */
#define TREE_KILL_INTERVAL (20 * MILLISECOND)
/* How long to keep at it: a process may be stuck in the kernel, or have changed its user. */
#define TREE_KILL_PATIENCE (10 * SECOND)

struct tree_process {
    pid_t pid, parent, group;
    bool ending; /* a zombie, or on its way to being one */
    char name[16];
};

struct tree {
    VEC(struct tree_process) processes; /* parents before their children */
};

/* Leaves out the children for which `spare`, if given, is true, and all below them. */
void tree_list(struct tree *tree, bool (*spare)(void *context, pid_t child), void *context);
void tree_fini(struct tree *tree);

/* Keeps only those that are not ending; or that have this pipe, or the other, open. */
void tree_keep_living(struct tree *tree);
void tree_keep_holders(struct tree *tree, int pipe, int other_pipe);

/* Sends each process the signal once. */
void tree_signal(const struct tree *tree, int signal);

/* "sleep (pid 81), cat (pid 82) and 3 more" */
void tree_describe(const struct tree *tree, char *text, size_t size);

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
