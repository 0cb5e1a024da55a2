/*
 * Worker processes run a graph's own plugins as its submitter, so that a crash or an endless loop
 * in them costs nobody else anything. They hold no job's state, and the loop never waits for one.
 *
 * workers_load() gives a registry whose remote (engine/work.h) is this module. It finds a process
 * for each piece of work, and if that process dies, it fails the guilty task and sends the rest to
 * another. While no process can be started, work waits. Loop thread only.
 */
#ifndef TASKLOOM_WORKERS_WORKERS_H
#define TASKLOOM_WORKERS_WORKERS_H

#include <uv.h>

#include "plan/plan.h"

struct config;
struct memory;
struct runners;
struct server;
struct workers;

/* The main function of a worker process for C plugins, for the launcher. */
int plugin_worker_main(int socket);

/* All are borrowed. */
struct workers_options {
    uv_loop_t *loop;
    const struct config *config;
    struct runners *runners;
    struct registry *registry; /* of the installed kernels */
    struct memory *memory;
    uint32_t pool_threads;
};

struct workers *workers_create(const struct workers_options *options);

/* Until workers_stop(): has the server check the processes' mailboxes whenever it polls. */
void workers_poll_with(struct workers *workers, struct server *server);

/* The three steps of the end, each of which takes NULL. Before runners_destroy(): kills the
 * processes and fails what was loading. Work then waits until its run is cancelled. */
void workers_stop(struct workers *workers);
/* After engine_destroy(). The loop must run afterwards, for the handles to close. */
void workers_close(struct workers *workers);
/* Once no value or plan is left. */
void workers_destroy(struct workers *workers);

/* `registry` is NULL on an error, and is borrowed for the call. */
typedef void workers_loaded_fn(void *data, struct registry *registry, const struct error *error);

enum {
    WORKERS_MAX_STATEFUL = 32
};

/* What a process must have loaded to run a program. */
struct plugin_needs {
    struct digest identity; /* of the plugins' files, the settings, and the following */
    const struct kernel *stateful[WORKERS_MAX_STATEFUL]; /* installed ones that it names */
    size_t stateful_count;
};

/* For a validated program. Any thread may call this one. */
bool workers_find_needs(struct registry *installed, const struct program *program,
                        struct plugin_needs *needs, struct error *error);

struct load_order {
    uid_t owner;
    const struct program *program; /* must last until `loaded` is called */
    struct plugin_needs needs;
    bool afresh; /* in a new process, which takes no work until workers_keep() */
};

/* `loaded` is called once, perhaps before this returns. */
void workers_load(struct workers *workers, const struct load_order *order,
                  workers_loaded_fn *loaded, void *data);

/* Keeps a process ready for the calls of a plan, if it needs one, until workers_let_go(). If the
 * plan's plugins were loaded afresh, that process takes over from older ones with the same. */
void workers_keep(struct plan *plan);
void workers_let_go(const struct plan *plan);

#endif
