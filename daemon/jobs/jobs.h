/* Submitted jobs: where the engine, the store and the commands meet.
 *
 * A job is a row in the store and a list of records. An unfinished one is also in memory, with a
 * run in the engine. Recovery and `retry` run its plan again and answer effects from the records.
 * Everything here runs on the loop thread, and no callback runs before its call has returned. */
#ifndef TASKLOOM_JOBS_JOBS_H
#define TASKLOOM_JOBS_JOBS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <uv.h>

#include "base/error.h"
#include "jobs.pb-c.h"
#include "logs/logs.h"

struct api;
struct commands;
struct compiler;
struct config;
struct engine;
struct jobs;
struct quotas;
struct runners;
struct store;
struct support;
struct topology;

/* All of these outlive the jobs. */
struct jobs_options {
    uv_loop_t *loop;
    const struct config *config;
    struct store *store;
    struct engine *engine;
    struct compiler *compiler;
    struct runners *runners;
    const struct topology *topology;
    struct support *support; /* for its notes of plugins' crashes; may be NULL */
};

/* Finds the unfinished jobs, which blocks. They are then resumed while the loop serves requests. */
struct jobs *jobs_create(const struct jobs_options *options, struct error *error);

/* Registers the requests of jobs.proto, logs.proto and state.proto. */
void jobs_register(struct jobs *jobs, struct api *api);

/* Records nothing more, ends the requests that wait, and abandons every run. Running commands are
 * left to the next daemon. Call it before store_close(). */
void jobs_stop(struct jobs *jobs);

/* After jobs_stop(), once the engine has stopped and the loop has run dry. */
void jobs_destroy(struct jobs *jobs);

/* Applies settings that a reload has changed. */
void jobs_reconfigure(struct jobs *jobs);

/* While it drains, the daemon refuses new jobs, nested ones aside. */
void jobs_set_draining(struct jobs *jobs, bool draining);

void jobs_cancel_all(struct jobs *jobs);

/* Jobs whose end is not yet on disk. */
uint64_t jobs_unfinished(const struct jobs *jobs);

/* `idle` is called whenever the last unfinished job has ended. */
void jobs_on_idle(struct jobs *jobs, void (*idle)(void *data), void *data);

/* For commands_totals() and commands_reservation(). */
struct commands *jobs_commands(const struct jobs *jobs);

const struct quotas *jobs_quotas(const struct jobs *jobs);

#endif
