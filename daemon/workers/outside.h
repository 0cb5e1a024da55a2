/* The daemon's side of hosts and of their runs. Whatever a host sends is checked like a client's.
 */
#ifndef TASKLOOM_WORKERS_OUTSIDE_H
#define TASKLOOM_WORKERS_OUTSIDE_H

#include "base/map.h"
#include "engine/proxy.h"
#include "kernels/crash.h"
#include "value/memory.h"
#include "workers/codec.h"
#include "workers/hosts.h"

struct hosts {
    struct hosts_options options;
    struct list hosts, runs;
    struct list notices; /* the runs' messages, until the loop's turn delivers them */
    struct map barred;   /* for a user whose host fell silent: until when none may start */
    struct parcel in, out;
    uv_prepare_t turn;
    uv_idle_t nudge; /* keeps the loop from sleeping on what a turn left */
    bool stopped;
    unsigned closed_handles;
    uint32_t last_id;
};

/* One user's plugin files, by content. It is the remote of their registry. */
struct plugin_set {
    struct remote remote;
    struct hosts *hosts;
    uid_t owner;
    struct digest files;
};

struct host {
    struct hosts *hosts;
    struct list link;
    struct plugin_set set;
    struct registry *registry; /* once it has loaded */
    struct list loading;       /* who waits for that */
    struct runner_host *process;

    struct stream stream;
    uv_poll_t poll, log_poll;
    uv_timer_t timer, silence;
    int notes, log;
    unsigned open_handles;
    bool writing;  /* it polls for room too */
    char *verdict; /* why it is being ended; nothing more is heard from it then */

    struct buffer log_line;
    uint64_t log_second, log_lines;

    struct memory_account *loan;
    struct plan *plans[HOST_PLAN_SLOTS];
    uint32_t next_slot;
    struct map runs; /* by id */
    size_t jobs, calls;
    size_t summaries_owed;
};

/* Sees to it that the loop's next turn delivers messages. hosts_deliver() does so now. */
void hosts_schedule(struct hosts *hosts);
void hosts_deliver(struct hosts *hosts);

/* An idle host of these plugins, or one that may be shared, or a new one. */
struct host *hosts_choose(const struct plugin_set *set, const struct program *program, bool for_job,
                          struct error *error);
void host_note_use(struct host *host);
bool host_take_loaded(struct host *host, const Host__Loaded *loaded, struct error *error);

/* Tells those who wait for it to load, if it has. */
void host_announce(struct host *host);

/* link.c */

void host_link_open(struct host *host, int socket, int log);
void host_link_close(struct host *host); /* and frees the host, on a later turn of the loop */

/* Hears what has been read. host_drain() first reads all that a dead host left. */
void host_attend(struct host *host);
void host_drain(struct host *host);

/* Kills it. Its runs hear of that when it has gone. */
void host_condemn(struct host *host, const char *why);

/* Queues a message with hosts->out. Each host's queue is written at the end of the loop's turn. */
void host_send(struct host *host, uint32_t run, unsigned verb, const void *message);
void host_send_number(struct host *host, uint32_t run, unsigned verb, uint64_t number);
void host_flush(struct host *host);

/* The slot in which the host has the plan, sending it if need be. */
uint32_t host_plan_slot(struct host *host, struct plan *plan);

/*
 * Waits for the answer, which is in hosts->in until the next frame. The host's main thread runs no
 * kernels, so that takes microseconds; one that stays silent is killed, and this gives NULL.
 */
const Host__Answer *host_ask(struct host *host, uint32_t run, const Host__Query *query,
                             uint64_t tasks);

/* Asks for the run's summary, which comes like any event. A host that stays silent is killed. */
void host_ask_summary(struct host *host, uint32_t run, uint64_t tasks);
/* Holds the loop for a moment at most, until the host owes no summary. */
void host_await_summaries(struct host *host);

/* remote*.c */

struct notice {
    struct list link;
    struct message message;
    void (*call)(void *data); /* if set, it takes the place of delivering the message */
};

struct remote_effect {
    struct effect effect;
    struct list link;
    uint64_t id; /* the host's name for it, or 0 while no host knows it */
    struct arena texts;
    const char *key; /* the same for any host */
    struct value_list inputs, bound, ref_values;
    uint32_t *refs;
    bool started, executing, stopped;
    bool own_result; /* the present host has the original of `result` */
    struct kept_result result;
    struct notice notices[MESSAGE_FAILURE]; /* by kind */
};

struct remote_run {
    const struct run_proxy *proxy;
    struct plugin_set set;
    struct list link;
    struct host *host; /* NULL before the start, and once it has been given up */
    uint32_t id;
    bool heard, over, ended;

    /* What a new host must be told to get to the same place. */
    struct run_options options;
    struct value_list params;
    VEC(struct plan *) parts;
    VEC(struct run_failure) failures;
    struct map results; /* of struct kept_result, by effects' keys */
    size_t results_size;
    bool replayable, closed;
    unsigned cancels, restarts;
    uint64_t steps;

    struct list effects;
    struct map effects_by_id, effects_by_key;
    struct arena texts; /* and failures' notices */
    struct notice end;
    bool summary_owed;
    struct notice answered; /* for hosts_check() */

    uint32_t task_count;
    uint32_t asked_tasks; /* of the latest addition, which the host may be compiling */
    uint64_t copied_bytes;
    struct run_summary summary;
    uint64_t counts[TASK_STATE_COUNT];
    struct value_list outputs;
    struct run_failure *output_causes;
    struct trace_span *spans;
    uint64_t dropped_spans;
    atomic_size_t span_count; /* set last, as any thread may read the spans */
};

extern const struct run_proxy remote_proxy;

static inline struct remote_run *remote_of(const struct run *run)
{
    return unconst(run);
}

struct run *remote_create(struct remote *remote, struct plan *plan,
                          const struct run_options *options, struct error *error);
void remote_free(struct remote_run *run);
void remote_post(struct remote_run *run, struct notice *notice, struct message message);
void remote_send(struct remote_run *run, unsigned verb, uint64_t number);

/* False if the host's message makes no sense. */
bool remote_hear(struct remote_run *run, unsigned verb, const void *message, struct error *error);

/* Its host has gone. `note` is about one of its own tasks, or is NULL. */
void remote_lose_host(struct remote_run *run, const struct crash_note *note, const char *why);

/* Ends a run that is over once its owner has completed every effect. */
void remote_settle(struct remote_run *run);

/* The top-level task that a path is in, or GRAPH_NONE. */
uint32_t remote_top_of(const struct remote_run *run, const char *path);

/* The graph of a place that a host named, or NULL if there is no such task. */
const struct graph *remote_locate(const struct remote_run *run, const Host__Place *place);

bool remote_take_effect(struct remote_run *run, const Host__Effect *message, struct error *error);
bool remote_take_result(struct remote_run *run, unsigned verb, const Host__Result *message,
                        struct error *error);
/* Whether the note was about one of the effects. */
bool remote_orphan_effects(struct remote_run *run, const struct crash_note *note, const char *why);
void remote_stop_effects(struct remote_run *run);
void remote_free_effects(struct remote_run *run);

__typeof__(effect_value) remote_effect_value;
__typeof__(effect_started) remote_effect_started;
__typeof__(effect_execute) remote_effect_execute;
__typeof__(effect_complete) remote_effect_complete;

/* The summary that was asked for has come, or never will. */
void remote_stop_waiting(struct remote_run *run);
bool remote_take_summary(struct remote_run *run, const Host__Answer *answer);
void remote_take_spans(struct remote_run *run, const Host__Answer *answer);
/* NULL if no host can say. */
const Host__Answer *remote_ask(struct remote_run *run, const Host__Query *query);
bool remote_is_refusal(const Host__Answer *answer, struct error *error);

__typeof__(run_summarize) remote_summarize;
__typeof__(run_output) remote_output;
__typeof__(run_output_cause) remote_output_cause;
__typeof__(run_count) remote_count;
__typeof__(run_task_count) remote_task_count;
__typeof__(run_states) remote_states;
__typeof__(run_visit) remote_visit;
__typeof__(run_explain) remote_explain;
__typeof__(run_trace) remote_trace;

#endif
