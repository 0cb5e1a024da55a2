/* What the files of the daemon's side share. A worker process is trusted no more than a client. */
#ifndef TASKLOOM_WORKERS_INTERNAL_H
#define TASKLOOM_WORKERS_INTERNAL_H

#include "base/list.h"
#include "base/map.h"
#include "workers/codec.h"
#include "workers/workers.h"

struct workers {
    struct workers_options options;
    struct list all;
    struct list unplaced; /* requests for which there is no process, until `retry` */
    struct map kept;      /* struct kept_set, by a set's identity */
    uv_timer_t retry;
    uv_idle_t turn;        /* writes what has been queued */
    struct server *server; /* or NULL */
    bool stopped;
    uint32_t last_id;

    /* Objects that any thread has dropped, for the loop to tell their processes. */
    pthread_mutex_t lock;
    VEC(struct worker_object *) dropped;
    uv_async_t drop;
    bool closed;
};

/* One user's plugins with their settings. A registry of stand-ins owns one, as its remote. */
struct plugin_set {
    struct remote remote;
    struct workers *workers;
    uid_t owner;
    struct plugin_needs needs; /* its identity covers the owner too */
    bool afresh;               /* it was loaded to replace what older processes have */
    char obstacle[256];        /* why its work has no process, or empty */
};

/* A piece of work, or with no `work` a wait for plugins to load. */
struct worker_request {
    struct list link;
    struct plugin_set *set;
    struct work *work;
    struct worker *worker;
    uint32_t id;                     /* 0 unless that worker has it */
    unsigned crashes;                /* of processes, that it was to blame for */
    unsigned losses;                 /* of processes that it was in, with nothing to blame */
    VEC(struct work_failure) blamed; /* the kernels inside it that crashed */
    bool guilty;                     /* a note of the process that has just died names it */
    struct value remade;             /* the lost object that it makes again, if it is for that */

    const struct program *program;
    workers_loaded_fn *loaded;
    void *data;
};

enum worker_standing {
    WORKER_SERVING,
    WORKER_ON_TRIAL, /* for a registration that is not through yet */
    WORKER_REPLACED, /* it gets no more calls, and no other job */
};

struct worker {
    struct list link;
    enum worker_standing standing;
    bool has_state; /* its plugins have `load` */
    bool has_worked;
    bool leaving; /* it has been dismissed, and not killed yet */
    struct plugin_set set;
    uint64_t job;              /* the one that it serves unless it is idle; 0 for calls */
    struct registry *registry; /* once it is ready */
    struct list waiting;       /* requests that are yet to be sent, */
    struct list blocked;       /* those that wait for their objects or programs, */
    struct list sent;          /* and the rest, */
    struct map by_id;          /* which are in here too */
    struct list objects;
    struct plan *plans[WORKER_PROGRAM_SLOTS];
    uint32_t next_slot;
    struct program_upload *upload; /* or NULL */
    int program_file;              /* that large programs pass through, or -1 */
    bool program_unread;           /* the process has yet to take what is in it */

    struct runner_worker *process;
    struct codec codec;
    uv_poll_t poll, log_poll;
    uv_timer_t timer;
    unsigned open_handles;
    unsigned seconds; /* that it has been loading, idle or silent */
    bool was_idle;    /* a second ago */
    bool writing;     /* it polls for room too */
    bool stalled;     /* the daemon has no room for what it has said, and reads on at a retry */
    int notes, log;
    struct buffer log_line;
    uint64_t log_second, log_lines;
    struct memory_account *loan;
    struct error verdict; /* why it is being killed, if it has a code; it is not heard from then */
};

static inline bool worker_is_idle(const struct worker *worker)
{
    return list_empty(&worker->waiting) && list_empty(&worker->blocked) &&
           list_empty(&worker->sent) && list_empty(&worker->objects);
}

/* ---- workers.c: where requests go ---- */

void request_place(struct worker_request *request);
/* Ends it with the message as its failure, or for whole work by giving it back. */
void request_fail_work(struct worker_request *request, const char *message);
bool request_is_stopped(const struct worker_request *request);
/* A remote whose functions are those of this file. */
struct remote plugin_set_remote(void);
void request_wait(struct worker_request *request, const char *obstacle);
/* Says why the set's work is held up, and has `retry` go off. */
void plugin_set_note_obstacle(struct plugin_set *set, const char *obstacle);
void worker_send_waiting(struct worker *worker);
/* Has the next turn look at its blocked requests again. */
void worker_unblock(struct worker *worker);
/* These are false if the message makes no sense. */
bool worker_take_ready(struct worker *worker, const Worker__Ready *ready, struct error *error);
bool worker_take_report(struct worker *worker, uint32_t id, const Worker__Report *message,
                        struct error *error);

/* ---- loading.c: what processes load, and which are kept ---- */

static inline struct plugin_set *plugin_set_of(const struct plan *plan)
{
    struct remote *remote = registry_remote(plan->registry);
    return remote ? container_of(remote, struct plugin_set, remote) : NULL;
}

/* Queues LOAD, and takes over `log`. */
bool worker_send_load(struct worker *worker, const struct program *program, int log,
                      struct error *error);
/* Whether it has the set's plugins, and is not dying. */
bool worker_has_set(const struct worker *worker, const struct plugin_set *set);
/* Whether it serves the calls of a registered graph, and so stays although it is idle. */
bool worker_is_kept(const struct worker *worker);
/* Starts a process for the set's calls, if they are to have one and there is none. */
void plugin_set_warm(const struct plugin_set *set);
void workers_forget_kept(struct workers *workers);

/* ---- process.c: one process and its socket ---- */

struct worker *worker_start(const struct plugin_set *set, const struct program *program,
                            struct error *error);
/* ERROR_UNAVAILABLE says that the reason is the daemon's own trouble. worker_recover() follows. */
void worker_kill(struct worker *worker, enum error_code code, const char *why);
/* Has an idle one unload its plugins and exit. It is killed if that takes long. */
void worker_dismiss(struct worker *worker);
/* Blocks until a dismissed one has gone, or its time is up. */
void worker_await_exit(struct worker *worker, uint64_t dismissed_at);
/* After each codec_send(), with its result. */
void worker_queued(struct worker *worker, bool queued, const struct error *error);
void worker_flush(struct worker *worker);
/* Tries again to read from one that is stalled. */
void worker_read_on(struct worker *worker);
/* Frees it on a later turn of the loop. */
void worker_close(struct worker *worker);

/* ---- process_log.c ---- */

enum {
    WORKER_DRAIN_READS = 256 /* more than a socket or a pipe holds */
};

void worker_watch_log(struct worker *worker);
/* Logs what has been printed so far; and then a last line that has no newline. */
void worker_drain_log(struct worker *worker);
void worker_end_log(struct worker *worker);

/* ---- programs.c ---- */

/* Sends the plan's program unless a slot has it. False if worker_unblock() must be awaited. */
bool programs_find(struct worker *worker, struct plan *plan, uint32_t *slot);
/* The process has said TAKEN. */
void programs_note_taken(struct worker *worker);
/* For an idle process: has both ends free the programs that can't come again. */
void programs_trim(struct worker *worker);
void programs_forget(struct worker *worker);

/* ---- recovery.c ---- */

/* Sees to the requests of a process that has gone. `status` is waitpid()'s. */
void worker_recover(struct worker *worker, int status);

/* ---- objects.c: plugins' objects, which stay in their processes behind handles ---- */

uint64_t object_handle(struct codec *codec, const struct value *object);
bool object_create(struct codec *codec, uint64_t handle, struct value *object);
void objects_tell_dropped(uv_async_t *drop);
void objects_lose(struct worker *worker);

/* The process that has one of the work's inputs, or NULL. */
struct worker *objects_home(const struct work *work);
/* Notes how to make the objects among a finished request's values again. */
void objects_note_origin(const struct worker_request *request, const struct work_report *report);

enum objects_state {
    OBJECTS_THERE,
    OBJECTS_COMING,
    OBJECTS_LOST
};

/* Whether the request's worker has all of its objects. Requests for those that it lacks are put
 * first in the worker's queue. */
enum objects_state objects_gather(const struct worker_request *request);
/* Ends such a request. `report` is NULL if it has failed. */
void objects_take_remade(struct worker_request *request, const struct work_report *report);

#endif
