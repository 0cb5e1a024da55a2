/* What the command_*.c and logs*.c files share. Everything runs on the loop thread.
 *
 * A command goes through the phases below once for each attempt. Whatever it waits for outside the
 * loop always comes back, so a command is freed only by its own final outcome. */
#ifndef TASKLOOM_JOBS_COMMAND_INTERNAL_H
#define TASKLOOM_JOBS_COMMAND_INTERNAL_H

#include "base/buffer.h"
#include "base/hash.h"
#include "base/map.h"
#include "config.h"
#include "engine/engine.h"
#include "jobs/commands.h"
#include "policy/policy.h"
#include "runner/runners.h"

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

    uv_idle_t turn;  /* runs while there may be something to do */
    struct list due; /* commands to advance in the next turn */
    uv_timer_t timer;
    struct heap backoffs;
    struct list unchecked; /* commands that wait to be compared with their last success */
    size_t checking;

    struct map groups;    /* by job */
    struct map running;   /* attempts, by struct runner_identity */
    struct map orphans;   /* by job: what earlier daemons left, until command_start() claims it */
    struct list unwanted; /* orphans that are being stopped */
    struct map loans;     /* identities, by loan */
    struct map lenders;   /* how many loans, by struct runner_identity */
    uint64_t last_loan;
    struct map followers; /* lists of log streams, by job */

    bool recovered;
    bool stopped;
};

/* What every command of a job starts with. */
struct command_context {
    struct runner_strings environment;
    char *own_environment; /* when it is not the submitter's as it came */
    char *directory;
    struct runner_traits traits;
};

struct command_group {
    struct commands *commands;
    struct command_group_options options;
    struct command_context context;
    struct policy_job *share;
    struct durations *durations;
    struct map demands; /* each different struct policy_amounts, by itself */
    struct list members;
    struct list launched; /* those with an attempt whose logs are not yet in the index */
    struct list held;     /* those that wait for the learned durations */
    unsigned closing;     /* once it closes: how many things that still waits for */
    bool loading;
    bool indexed; /* the job's index of logs may have entries */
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
    uint64_t started_wall, started;
    char *holders; /* who keeps its output open */

    /* Only if it was adopted. */
    struct policy_job *own_share;
    struct policy_amounts *own_demand;
    struct attempt *next_orphan;
    struct command_group *closes; /* the group that waits for this unclaimed attempt to stop */
    struct list unwanted;
};

enum command_phase {
    PHASE_DUE,       /* in `due` or `held` */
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
    struct attempt *attempt;
    struct freshness *freshness;
    char *input; /* standard input, when it had to be made text */
    struct heap_node backoff;
    uint64_t retry_at;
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
void command_advance(struct command *command);
void command_enqueue(struct command *command);
void command_admit(struct attempt *attempt);
void command_launch(struct command *command);
/* The attempt in `command->attempt` is running or has run. */
void command_begin(struct command *command);
void command_free(struct command *command);
struct runner_identity command_identity(uint64_t job, uid_t uid, struct span path,
                                        uint32_t attempt);
void attempt_free(struct attempt *attempt);

/* command_end.c: from the end of an attempt to its outcome. */
void attempt_output(void *data, const struct runner_log logs[RUNNER_STREAMS]);
void attempt_held(void *data, const char *holders);
void attempt_ended(void *data, const struct runner_outcome *outcome);
/* The attempt has its outcome. */
void command_conclude(struct command *command);
/* Reports a success, once the value has been read. Without a runner's handle it is cached. */
void command_succeed(struct command *command);
/* Reports a failure, after which the command is tried again if it ran and has retries left. */
void command_fail(struct command *command, const char *message);
void command_report_cancelled(struct command *command);

/* command_adopt.c */
/* The next attempt that an earlier daemon made at this command, or NULL. */
struct attempt *adopt_claim(const struct command *command);
/* Stops what is left of a job. `group`, unless NULL, has `closing` raised until that is done. */
void adopt_discard(struct commands *commands, uint64_t job, struct command_group *group);
void adopt_orphan_ended(struct attempt *attempt);
void adopt_fini(struct commands *commands);
/* What adoption needs of a granted attempt. Returns its size. */
size_t adopt_write_note(const struct attempt *attempt, char note[RUNNER_NOTE_SIZE]);

/* command_lend.c: knows the running attempts by their identities. */
void lend_enter(struct attempt *attempt);
void lend_leave(struct attempt *attempt);
void lend_fini(struct commands *commands);

/* command_context.c */
void command_context_init(struct command_context *context, uid_t uid, const Wire__Context *given);
void command_context_fini(struct command_context *context);
/* The value of the last NAME=VALUE with this name, or NULL. */
const char *command_variable(struct runner_strings strings, const char *name);

/* command_keys.c: reads the task's keys into `settings` and `demand`. */
bool command_read_keys(struct command *command, struct error *error);
const char *command_dimension_name(const struct config *config, unsigned dimension);
struct short_text command_amount_text(unsigned dimension, uint64_t amount);

/* command_line.c: a command with its values filled in. The buffers hold strings ended by NULs. */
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

/* command_durations.c */
void durations_open(struct command_group *group);
uint64_t durations_remaining_path(struct command *command);
void durations_learn(const struct command *command, uint64_t duration);
/* Stores what was learned, unless the daemon has stopped. */
void durations_close(struct command_group *group);
/* In commands.c: called once they are loaded, if durations_open() set `loading`. */
void command_group_loaded(struct command_group *group);

/* command_fresh.c, for commands with `writes`. Each step goes on with the command by itself. */
void fresh_check(struct command *command);
void fresh_pump(struct commands *commands);
void fresh_prepare(struct command *command);
void fresh_record(struct command *command);
/* Gives up a check or a preparation if that can be done at once, and says whether it could. */
bool fresh_interrupt(struct command *command);
void fresh_free(struct freshness *freshness);

/* command_output.c: work on log files, off the loop. No callback runs once the daemon has stopped.
 */
void output_load(struct commands *commands, const struct runner_log *logs, size_t count,
                 command_output_fn *done, void *data);
/* `copies` is NULL if that failed. With nothing to copy, it is called at once. */
typedef void output_copied_fn(void *data, const struct runner_log *copies);
void output_copy(struct commands *commands, const struct runner_log logs[RUNNER_STREAMS],
                 uint64_t job, output_copied_fn *done, void *data);
void output_remove(struct commands *commands, const struct runner_log copies[RUNNER_STREAMS]);

#endif
