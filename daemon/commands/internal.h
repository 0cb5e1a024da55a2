/* What the command_*.c and logs*.c files share. Everything runs on the loop thread.
 *
 * A command goes through the phases below once for each attempt. Whatever it waits for outside the
 * loop always comes back, so a command is freed only by its own final outcome. */
#ifndef TASKLOOM_COMMANDS_INTERNAL_H
#define TASKLOOM_COMMANDS_INTERNAL_H

#include "base/buffer.h"
#include "base/hash.h"
#include "base/map.h"
#include "commands/commands.h"
#include "config/config.h"
#include "engine/engine.h"
#include "policy/policy.h"
#include "runner/command_context.h"
#include "runner/runners.h"

struct agent_link;

struct commands {
    uv_loop_t *loop;
    const struct config *config;
    struct store *store;
    struct runners *runners;
    struct jobs *jobs;

    struct policy *policy;
    struct policy_node *local;
    int *cores;                          /* the kernel's number for each POLICY_CORES index */
    uint64_t unpinned[RUNNER_CPU_WORDS]; /* all of those cores */
    uint64_t queued;
    unsigned gpu;        /* its dimension, which nodes have even if this machine doesn't */
    unsigned dimensions; /* how many are in use */

    struct slurm *slurm;
    struct list away;                     /* queued commands that may run on a Slurm node */
    struct list quarantined;              /* those that may still run there, from before a reboot */
    struct list open_places;              /* those that may have room */
    struct command_reservation node_cpus; /* of all nodes together */
    struct list doubted;                  /* attempts that failed on a node that may be going */

    uv_idle_t turn;  /* runs while there may be something to do */
    struct list due; /* commands to advance in the next turn */
    uv_timer_t timer;
    struct heap backoffs;
    struct list unchecked; /* commands that wait to be compared with their last success */
    size_t checking;
    struct map kept; /* by uid: the bytes of last successes, under a quota on storage */

    struct map groups;   /* by job */
    struct map running;  /* attempts, by struct runner_identity */
    struct map orphans;  /* by job: what earlier daemons left, until command_start() claims it */
    struct list blocked; /* commands that wait for a discarded orphan of their task to stop */
    struct map loans;    /* identities, by loan */
    struct map lenders;  /* how many loans, by struct runner_identity */
    uint64_t last_loan;
    struct map followers; /* lists of log streams, by job */

    void (*on_recovered)(void *data);
    void *on_recovered_data;
    bool recovered;
    bool stopped;
};

struct command_group {
    struct commands *commands;
    struct command_group_options options;
    struct command_context context;
    struct policy_job *share;
    struct durations *durations;
    struct map demands;     /* each different struct policy_amounts, by itself */
    struct map told;        /* the news of queues that it has had */
    struct map kept_places; /* where its background processes are */
    struct list members;
    struct list launched; /* those with an attempt whose logs are not yet in the index */
    struct list held;     /* those that wait for the learned durations */
    unsigned closing;     /* once it closes: how many things that still waits for */
    bool loading;
    bool paused;
    bool indexed; /* the job's index of logs may have entries */
};

/* A Slurm node, for as long as anything refers to it. */
struct place {
    struct commands *commands;
    struct slurm_node *host; /* NULL once it is gone */
    struct policy_node *node;
    struct list open;
    size_t references;
    char name[68];
};

/* A reservation, and then the process that uses it. */
struct attempt {
    struct commands *commands;
    struct command *command; /* NULL for an orphan */
    struct policy_request request;
    struct runner_attempt *handle;
    struct runner_identity identity;
    struct runner_log logs[RUNNER_STREAMS];
    struct runner_outcome *outcome; /* once it has ended */
    struct digest inputs;           /* of a command with `writes`; zero if they can't be known */
    uint64_t serial;
    uint64_t started_wall, started;
    uint64_t told_bytes; /* of its logs, to the `wrote` hook */
    char *holders;       /* who keeps its output open */

    /* Only on a Slurm node. */
    struct place *place;
    struct list doubt;
    uint64_t deciding_poll;

    /* Only if it was adopted. */
    struct policy_job *own_share;
    struct policy_amounts *own_demand;
    struct attempt *next_orphan;
    struct command_group *closes; /* the group that waits for this unclaimed attempt to stop */
    bool discarded;
};

enum command_phase {
    PHASE_DUE,       /* in `due`, `held` or `quarantined` */
    PHASE_CHECKING,  /* being compared with its last success */
    PHASE_QUEUED,    /* with the policy */
    PHASE_PREPARING, /* admitted, while what it reads is hashed */
    PHASE_RUNNING,
    PHASE_FINISHING, /* ended, while what it wrote is hashed or read */
    PHASE_BACKOFF,
};

/* A task's keys, with their defaults. Durations are nanoseconds. */
struct command_settings {
    uint64_t retry_delay;
    uint64_t timeout;
    uint64_t site;   /* for the policy: local, anywhere, or a queue's id */
    uint64_t length; /* the time that it needs of an allocation */
    int64_t priority;
    uint32_t retries;
    bool writes;
};

struct command {
    struct command_group *group;
    const struct effect *effect;
    void *task;
    struct list member;
    struct list link; /* in whichever list its phase has */
    enum command_phase phase;
    struct command_settings settings;
    const struct policy_amounts *demand;

    uint32_t attempts; /* the highest number used */
    uint32_t failures;
    uint32_t evictions;
    struct attempt *attempt;
    struct freshness *freshness;
    struct value input; /* as bytes; a runner may read it even after the engine has stopped */
    char *refusal;      /* why it can never start, once that has been found out */
    struct heap_node backoff;
    uint64_t retry_at;
    double failed; /* see struct command_past; 0 once its wait has been taken up again */
    bool cancelled;
};

static inline bool command_group_is_call(const struct command_group *group)
{
    return group->options.job >> 63;
}

static inline struct runner_strings command_strings(const struct buffer *buffer)
{
    return (struct runner_strings){buffer->data, buffer->size};
}

static inline uint64_t output_size(const struct runner_log logs[RUNNER_STREAMS])
{
    return logs[RUNNER_STDOUT].size + logs[RUNNER_STDERR].size;
}

static inline bool output_is_silent(const struct runner_log logs[RUNNER_STREAMS])
{
    return !logs[RUNNER_STDOUT].size && !logs[RUNNER_STDERR].size;
}

/* commands.c */
void commands_wake(struct commands *commands);
void commands_dispatch(struct commands *commands);
void commands_back_off(struct command *command, uint64_t delay);
/* Counts down `closing`. */
void command_group_step_close(struct command_group *group);

/* command.c: from command_start() to a launch. */
void command_defer(struct command *command);
/* Drops its attempt, and defers it. */
void command_try_again(struct command *command);
void command_advance(struct command *command);
/* Whether it may still be running on a node, where this machine has forgotten it by restarting. */
bool command_may_be_stray(const struct command *command);
void command_enqueue(struct command *command);
void command_admit(struct attempt *attempt);
void command_launch(struct command *command);
void command_free(struct command *command);
struct runner_identity command_identity(uint64_t job, uid_t uid, struct span path,
                                        uint32_t attempt);
/* Gives back its reservation, or withdraws it from the queue. */
void attempt_unreserve(struct attempt *attempt);
void attempt_free(struct attempt *attempt);

/* end.c: from the end of an attempt to its outcome. */
void attempt_output(void *data, const struct runner_log logs[RUNNER_STREAMS]);
void attempt_held(void *data, const char *holders);
void attempt_ended(void *data, const struct runner_outcome *outcome);
/* The attempt has its outcome. */
void command_conclude(struct command *command);
/* Waits for the rest of a delay that began under an earlier daemon. */
void command_resume_backoff(struct command *command);
/* Reports a success, once the value has been read. Without a runner's handle it is cached. */
void command_succeed(struct command *command);
/* Reports a failure, after which the command is tried again if it ran and has retries left. */
void command_fail(struct command *command, const char *message);
void command_report_cancelled(struct command *command);
/* The attempt's allocation ended under it. */
void command_evict(struct command *command);

/* adopt.c */
/* The next attempt that an earlier daemon made at this command, or NULL. */
struct attempt *adopt_claim(const struct command *command);
/* After adopt_claim() found nothing: whether a discarded attempt at this task is still running. */
bool adopt_blocks(const struct command *command);
struct command_found adopt_describe(const struct attempt *attempt);
/* Stops the group's unclaimed attempts, and raises its `closing` until they have ended. */
void adopt_stop_unclaimed(struct command_group *group);
void adopt_job_ended(struct commands *commands, uint64_t job);
/* Whether the job was unfinished when this daemon started, and still is. */
bool adopt_expects(const struct commands *commands, uint64_t job);
void adopt_orphan_ended(struct attempt *attempt);
void adopt_fini(struct commands *commands);
/* What adoption needs of a granted attempt. Returns its size. */
size_t adopt_write_note(const struct attempt *attempt, char bytes[RUNNER_NOTE_SIZE]);

/* lend.c: knows the running attempts by their identities. */
void lend_enter(struct attempt *attempt);
void lend_leave(struct attempt *attempt);
void lend_fini(struct commands *commands);

/* keys.c: reads the task's keys into `settings` and `demand`. */
bool command_read_keys(struct command *command, struct error *error);
const char *command_dimension_name(const struct commands *commands, unsigned dimension);
struct short_text command_amount_text(unsigned dimension, uint64_t amount);

/* line.c: a command with its values filled in. The buffers hold strings ended by NULs. */
struct command_line {
    struct buffer argv, variables, directory;
    struct buffer reads, writes;
    const char *script; /* the shell string, if it has one */
    struct span input;  /* no data for /dev/null */
};
/* command_line_fini() is needed after a failure too. */
bool command_line_init(struct command_line *line, struct command *command, struct error *error);
void command_line_fini(struct command_line *line);
/* The value that the command will see for a variable, or NULL. */
const char *command_line_variable(const struct command_line *line, const struct command *command,
                                  const char *name);
/* Adds the variables that tell an attempt who it is and what it holds, and picks its cores. */
bool command_line_add_grant(struct command_line *line, const struct attempt *attempt,
                            uint64_t cpus[RUNNER_CPU_WORDS], struct error *error);

/* nodes.c */
const struct slurm_hooks *places_hooks(void);
void places_dispatch(struct commands *commands);
/* An attempt enters a place when it is granted there, leaves when that ends, and forgets it last.
 */
void place_enter(struct attempt *attempt, struct place *place);
void place_leave(struct attempt *attempt);
void place_forget(struct attempt *attempt);
/* NULL if nothing may start there now. */
struct agent_link *place_agent(const struct place *place);
/* Of an attempt that was found; NULL for this machine. */
struct place *place_of(const struct runner_attempt *handle);
/* True if the attempt's failure will be reported, or found to be an eviction, later. */
bool place_doubts(struct command *command);
/* Keeps the attempt's allocation in use until places_let_go(). */
void place_hold_for_job(const struct command *command);
void places_let_go(struct command_group *group);

/* demand.c */
bool demand_measure(void *context);
/* Says what a queued command waits for elsewhere. False if this machine is still to be told of. */
bool demand_explain(const struct command *command, struct buffer *out);

/* durations.c */
void durations_open(struct command_group *group);
uint64_t durations_remaining_path(struct command *command);
void durations_learn(const struct command *command, uint64_t duration);
/* Stores what was learned, unless the daemon has stopped. */
void durations_close(struct command_group *group);
/* In commands.c: called once they are loaded, if durations_open() set `loading`. */
void command_group_loaded(struct command_group *group);

/* fresh.c, for commands with `writes`. Each step goes on with the command by itself. */
void fresh_check(struct command *command);
/* Blocks. */
bool fresh_survey(struct commands *commands, struct error *error);
void fresh_pump(struct commands *commands);
void fresh_prepare(struct command *command);
void fresh_record(struct command *command);
/* Gives up a check or a preparation if that can be done at once, and says whether it could. */
bool fresh_interrupt(struct command *command);
void fresh_free(struct freshness *freshness);

/* output.c: work on log files, off the loop. No callback runs once the daemon has stopped.
 */
void output_load(struct commands *commands, const struct runner_log *logs, size_t count,
                 command_output_fn *done, void *data);
/* `copies` is NULL if that failed. With nothing to copy, it is called at once. */
typedef void output_copied_fn(void *data, const struct runner_log *copies);
void output_copy(struct commands *commands, const struct runner_log logs[RUNNER_STREAMS],
                 uint64_t job, output_copied_fn *done, void *data);
void output_remove(struct commands *commands, const struct runner_log copies[RUNNER_STREAMS]);

#endif
