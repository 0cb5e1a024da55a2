/*
 * Hosts: processes that run a graph's own plugins as its submitter, so that a crash or an endless
 * loop in them costs nobody else anything.
 *
 * hosts_load() gives a registry of stand-ins for the plugins' kernels. A run of a plan compiled
 * with it is a proxy (engine/proxy.h) for a run in a host. A job has a host to itself, calls share
 * one, and an idle host is kept for the next run of the same plugin files. If a job's host dies, a
 * new one runs it again from what its effects gave, with the guilty task failed. Loop thread only.
 */
#ifndef TASKLOOM_WORKERS_HOSTS_H
#define TASKLOOM_WORKERS_HOSTS_H

#include <uv.h>

#include "engine/engine.h"

struct config;
struct hosts;
struct runners;

/* For launcher_options.host_main. */
int host_main(int socket);

/* All are borrowed. */
struct hosts_options {
    uv_loop_t *loop;
    const struct config *config;
    struct runners *runners;
    struct registry *registry; /* of the installed kernels */
    struct memory *memory;
    uint32_t workers;
    void (*deliver)(const struct message *message); /* as for one from engine_next() */
};

struct hosts *hosts_create(const struct hosts_options *options);

/* Before runners_destroy(): kills the hosts. No more messages come. NULL is fine. */
void hosts_stop(struct hosts *hosts);

/*
 * Then fails what was loading, and destroys the runs that are left, as engine_destroy() does. The
 * loop must run afterwards, for the handles to close. NULL is fine.
 */
void hosts_close(struct hosts *hosts);

/* `registry` is NULL on an error, and is borrowed for the call. */
typedef void hosts_loaded_fn(void *data, struct registry *registry, const struct error *error);

/* For a validated program with plugins. `loaded` is called once, perhaps before this returns. */
void hosts_load(struct hosts *hosts, uid_t owner, const struct program *program,
                hosts_loaded_fn *loaded, void *data);

/*
 * Looking into a hosted run holds the loop until its host answers, so a request first sees that it
 * does. True if `answered` will be called, with the run's data, once the host has answered or gone;
 * that is left out if the run is destroyed first. False if the run has no host to ask.
 */
bool hosts_check(struct run *run, void (*answered)(void *data));

#endif
