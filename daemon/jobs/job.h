/* An unfinished job, and the set of them. Private to daemon/jobs, on the loop thread.
 *
 *     submit ──> STORING ──────────────┐
 *     start-up ─> STORED ─> LOADING ─> ACTIVE ─> ENDING ─> gone from memory
 *     retry ─────────────────┘
 *
 * Whatever steers a job is a record, which is applied by the same function when it is written and
 * when it is read back. A call with effects is a job too, one whose records are never written. */
#ifndef TASKLOOM_JOBS_JOB_H
#define TASKLOOM_JOBS_JOB_H

#include "api/request.h"
#include "jobs/add_files.h"
#include "jobs/context.h"
#include "jobs/jobs.h"
#include "jobs/part.h"
#include "jobs/results.h"
#include "jobs/runs.h"
#include "state/state.h"

struct snapshot;

/* Set in the id of a call. */
#define JOB_CALL_BIT (UINT64_C(1) << 63)

enum job_phase {
    JOB_STORING, /* its submission is not yet on disk */
    JOB_STORED,  /* an earlier daemon's, of which only the row has been read */
    JOB_LOADING,
    JOB_ACTIVE,
    JOB_ENDING, /* its run is over, but its processes are not gone or its end is not on disk */
};

/* Waits on one of a job's lists, and has been taken off it when `wake` is called. `end` is NULL
 * unless the job has ended, and lasts for the call. */
struct job_waiter {
    struct list link;
    void (*wake)(struct job_waiter *waiter, const struct snapshot *end);
};

/* What its control records add up to. */
struct job_controls {
    uint64_t boot;
    uint64_t steps;
    uint32_t cancels;
    uint32_t retries;
    bool open;
    bool paused;
    bool released;
    bool force;
    bool trace;
    bool dry_run;
    bool fails;         /* cancelled by the daemon, and to be called failed */
    char *reason;       /* why the daemon cancelled it, or NULL */
    char *from;         /* the path that its latest retry named, or NULL */
    struct map keys;    /* of the requests that have been carried out */
    struct map origins; /* struct add_origin, by its digest */
};

struct job {
    struct run_handler handler;
    struct jobs *jobs;
    struct jobs_usage *usage; /* its owner's */
    uint64_t id;
    uid_t owner;
    enum job_phase phase;
    Wire__JobState state;
    bool counted; /* in `usage` */
    bool busy;    /* an addition is being compiled */
    char *name;
    double submitted;
    uint64_t began;  /* its latest run, by clock_now() */
    uint64_t bytes;  /* stored */
    uint64_t tasks;  /* as charged to `usage` */
    uint64_t memory; /* likewise */
    char *retry_key;
    size_t retry_key_size;

    struct job_controls controls;
    struct parts parts;
    struct file_writers writers;
    struct results results;
    struct context *context;           /* or NULL */
    const Wire__Context *call_context; /* a call's, which is not stored */

    struct run *run;
    struct command_group *group; /* or NULL */
    struct list effects;         /* struct task: all that are in our hands */
    bool has_started;            /* a command, or anything at all if it has none */
    bool replaying;              /* paused, but its run is not, so that it reaches the records */
    uint64_t cached;             /* top-level tasks and instances that were up to date */
    VEC(char *) notices;
    struct list checkpoints;  /* that wait for a sync */
    struct borrower borrower; /* what a call has received: see call.c */

    /* A recovered job's cancel or fail_fast takes hold once this many results have been replayed,
     * and its orphans adopted. */
    uint64_t due;
    uint64_t replay_deadline; /* or at this time, by clock_now() */
    bool lenient;             /* its run is, until then */
    bool orphans_sifted;      /* those whose ends are on record have been dropped */
    struct list deferred;     /* in jobs->deferred_cancels, until then */

    VEC(uint64_t) after; /* the jobs that it was submitted after, until each has succeeded */
    VEC(struct job_await *) prerequisites;

    Wire__Caller caller; /* its `job` is 0 unless this one is nested */
    struct list sibling; /* in the caller's job's `children` */
    struct list children;
    struct list unloaded; /* in jobs->unloaded */
    struct list unsynced; /* in jobs->unsynced */
    struct list parked;   /* struct job_waiter: until it is next settled, or is gone */
    struct list watchers; /* struct job_waiter: until it has ended */
};

enum jobs_timer {
    TIMER_RESUME,
    TIMER_PROGRESS,
    TIMER_SYNC,
    TIMER_EXPIRY,
    TIMER_CANCELS,
    TIMER_EVENTS,
    TIMER_COUNT
};

struct jobs {
    const struct config *config;
    struct store *store;
    struct engine *engine;
    struct compiler *compiler;
    struct runners *runners;
    struct support *support;
    struct commands *commands;
    struct contexts contexts;
    struct state state;
    uv_timer_t timers[TIMER_COUNT]; /* their `data` is this */

    uint64_t boot;
    uint64_t last_id;
    uint64_t last_call;
    bool draining;
    bool stopping;
    void (*idle)(void *data);
    void *idle_data;

    struct map live; /* struct job, by id; calls too */
    uint64_t calls;  /* how many of those are calls */
    VEC(struct jobs_usage *) usages;

    struct list unloaded; /* load.c */
    size_t loading;
    size_t crashes_unrecorded;
    struct list deferred_cancels; /* control.c */
    struct list progress;         /* wait.c */
    struct list listeners;        /* events.c */
    struct list unsynced;         /* sync.c */
    struct list syncs;
    struct map forgetting; /* forget.c: ids */
    bool expiring;
};

static inline bool job_is_call(const struct job *job)
{
    return (job->id & JOB_CALL_BIT) != 0;
}

static inline struct job *job_find(const struct jobs *jobs, uint64_t id)
{
    return map_get(&jobs->live, MAP_ID(id));
}

/* What work fails with when the daemon's stop cuts it short. */
extern const struct error jobs_stopping;

/* Seconds since 1970. */
double jobs_now(void);

/* Starts a timer that is not running yet, unless the daemon is stopping. */
void jobs_schedule(struct jobs *jobs, enum jobs_timer timer, uv_timer_cb fire, uint64_t delay);

struct job *job_create(struct jobs *jobs, uint64_t id, uid_t owner, enum job_phase phase);
/* Takes it out of the set, wakes its waiters with `end`, which may be NULL, and frees it. */
void job_remove(struct job *job, const struct snapshot *end);
/* Only frees it, and not its run or its group. */
void job_destroy(struct job *job);

/* Sets the controls that a job begins with. */
void job_set_submission(struct job *job, const Record__Submitted *submitted);
/* Gives a new job its first part, its name and its date. */
void job_set_plan(struct job *job, struct plan *plan);
/* Makes it a nested job of the caller's. */
void job_set_caller(struct job *job, const Wire__Caller *caller);
/* The unfinished job of which `caller` is a running command, if that is the user's. */
struct job *job_of_caller(const struct jobs *jobs, uid_t owner, const Wire__Caller *caller);
/* Whether it has commands, or may be given some. */
bool job_needs_context(const struct job *job);
/* NULL if it has none. */
const Wire__Context *job_context(const struct job *job);

void job_set_state(struct job *job, Wire__JobState state);
/* Works out queued, running or paused. */
void job_update_state(struct job *job);
void job_wake_parked(struct job *job);
void job_wake_all(struct job *job, const struct snapshot *end);
void job_notice(struct job *job, const char *text);

/* Writes a draft with this body, and finishes the draft. For a call, `done` runs at once. */
void job_append(struct job *job, enum store_mode mode, struct draft *draft, enum record_kind kind,
                const char *path, const void *body, store_done_fn *done, void *data);

/* The report's plain fields, which borrow from the job. */
void job_report(const struct job *job, Wire__JobReport *report);
/* For a job that has a run. */
Wire__TaskCounts job_count(const struct job *job);

/* Its row, from the arena. `summary` is completed from the job; its report must be set. */
struct history_job job_row(const struct job *job, Record__Summary *summary, struct arena *arena);

/* Answers with a JobReply. */
void job_reply(struct request *request, uint64_t id, Wire__JobState state);

#endif
