/* Real runners on a private state directory, driven as the daemon drives them. */
#ifndef TASKLOOM_TESTS_SUPPORT_RUNNER_RIG_H
#define TASKLOOM_TESTS_SUPPORT_RUNNER_RIG_H

#include "base/buffer.h"
#include "runner/runners.h"
#include "runner/shared/log.h"
#include "support/suite.h"

enum {
    RIG_LIVES = 3,
    RIG_TRIALS = 400
};

/* One attempt, and all that was heard of it. */
struct trial {
    struct runner_attempt *attempt;
    struct runner_identity identity;
    bool ended, found_running;
    char note[RUNNER_NOTE_SIZE + 1];
    char holders[RUNNER_MESSAGE_SIZE];
    char postponed[RUNNER_MESSAGE_SIZE];    /* the latest cause */
    struct runner_log logs[RUNNER_STREAMS]; /* as last heard while it ran */
    struct runner_outcome outcome;
};

struct rig {
    uv_loop_t loop;
    uv_timer_t tick;
    struct launcher launchers[RIG_LIVES]; /* all forked before there are threads */
    size_t lives;
    const char *dir; /* the state directory, and the commands' */
    struct runners *runners;
    struct trial trials[RIG_TRIALS]; /* of this life: those found, then those started */
    size_t count;
    uint32_t attempts;
    bool recovered, disown;
    bool finished;
    struct runner_attempt *unaccounted;
    char damage[512], stopped[1024];
    struct buffer text;
    /* If set, it stands in for runners_start(). */
    struct runner_attempt *(*start)(void *context, const struct runner_command *command,
                                    void *data);
    void *start_context;
};

/* `options` may be NULL. */
struct rig *runner_rig_create(const struct launcher_options *options);
void runner_rig_destroy(struct rig *rig);

/* Ends this daemon's life, and begins the next. `boot_id` may be NULL. */
void rig_die(struct rig *rig);
void rig_revive(struct rig *rig, const char *boot_id);

#define rig_until(rig, condition) \
    while (!(condition)) \
    uv_run(&(rig)->loop, UV_RUN_ONCE)

#define STRINGS(literal) ((struct runner_strings){literal, sizeof(literal)})

/* Fills in what the command leaves out. `script`, unless NULL, is given to the shell. */
struct trial *runner_rig_start(struct rig *rig, const char *script, struct runner_command command);
const struct runner_outcome *rig_await(struct rig *rig, struct trial *trial);
/* Both of those: rig_run(rig, "exit 3", .timeout_ns = 5). */
#define rig_begin(rig, script, ...) \
    runner_rig_start(rig, script, (struct runner_command){__VA_ARGS__})
#define rig_run(rig, script, ...) rig_await(rig, rig_begin(rig, script, __VA_ARGS__))

/* Returns what was stopped, or "". */
const char *rig_finish_job(struct rig *rig, uint64_t job);
/* Sets the rig's `finished` and `stopped`. */
void rig_on_finished(void *data, const char *stopped);

/* These two return text that lasts until either is called again. The log must be whole. */
const char *rig_log(struct rig *rig, const struct runner_log *log);
/* Runs a script in the rig's directory, outside any runner. It must succeed. */
const char *rig_shell(struct rig *rig, const char *script);

/* Waits for a command to write a line to the file, and returns the number on it. */
pid_t rig_number(struct rig *rig, const char *file);

bool process_exists(pid_t pid);

#endif
