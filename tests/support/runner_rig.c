#include "support/runner_rig.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "base/text.h"

static void on_output(void *data, const struct runner_log logs[RUNNER_STREAMS])
{
    struct trial *trial = data;
    memcpy(trial->logs, logs, sizeof trial->logs);
}

static void on_held(void *data, const char *holders)
{
    struct trial *trial = data;
    text_copy(trial->holders, sizeof trial->holders, holders);
}

static void on_ended(void *data, const struct runner_outcome *outcome)
{
    struct trial *trial = data;
    assert_quietly(!trial->ended);
    trial->ended = true;
    trial->outcome = *outcome;
}

static struct trial *next_trial(struct rig *rig, struct runner_identity identity)
{
    assert_quietly(rig->count < RIG_TRIALS);
    rig->trials[rig->count] = (struct trial){.identity = identity};
    return &rig->trials[rig->count++];
}

static void *on_found(void *context, struct runner_attempt *attempt,
                      const struct runner_found *found)
{
    struct rig *rig = context;
    if (rig->disown)
        return NULL;
    struct trial *trial = next_trial(rig, found->identity);
    trial->attempt = attempt;
    trial->found_running = found->running;
    memcpy(trial->note, found->note, found->note_size);
    return trial;
}

static void on_recovered(void *context, const char *damage)
{
    struct rig *rig = context;
    rig->recovered = true;
    text_copy(rig->damage, sizeof rig->damage, damage ? damage : "");
}

static void on_postponed(void *data, const char *cause)
{
    struct trial *trial = data;
    if (cause)
        text_copy(trial->postponed, sizeof trial->postponed, cause);
}

static void on_unaccounted(void *context, struct runner_attempt *stand_in, uid_t uid,
                           const char *damage)
{
    ck_assert_uint_eq(uid, geteuid());
    assert_contains(damage, ".damaged");
    ((struct rig *)context)->unaccounted = stand_in;
}

static void on_tick(uv_timer_t *timer)
{
    (void)timer;
}

void rig_revive(struct rig *rig, const char *boot_id)
{
    static const struct runner_events events = {.output = on_output,
                                                .held = on_held,
                                                .ended = on_ended,
                                                .found = on_found,
                                                .recovered = on_recovered,
                                                .postponed = on_postponed,
                                                .unaccounted = on_unaccounted};
    struct error error;
    ck_assert_uint_lt(rig->lives, RIG_LIVES);
    const struct runners_options options = {&rig->loop, rig->launchers[rig->lives++], rig->dir,
                                            boot_id, NULL};
    assert_succeeds(rig->runners = runners_create(&options, &error));
    rig->count = 0;
    rig->recovered = false;
    rig->unaccounted = NULL;
    runners_recover(rig->runners, &events, rig);
    ck_assert(!rig->recovered);
    rig_until(rig, rig->recovered);
}

struct rig *runner_rig_create(const struct launcher_options *options)
{
    struct rig *rig = mem_new(struct rig);
    struct error error;
    rig->dir = suite_directory();
    for (size_t i = 0; i < RIG_LIVES; i++)
        assert_succeeds(launcher_start(&rig->launchers[i],
                                       options ? options : &(struct launcher_options){0}, &error));
    ck_assert_int_eq(uv_loop_init(&rig->loop), 0);
    /* Lets rig_until() see conditions that are no events of the loop. */
    uv_timer_init(&rig->loop, &rig->tick);
    uv_timer_start(&rig->tick, on_tick, 2, 2);
    rig_revive(rig, NULL);
    return rig;
}

void rig_die(struct rig *rig)
{
    runners_destroy(rig->runners);
    rig->runners = NULL;
}

void runner_rig_destroy(struct rig *rig)
{
    rig_die(rig);
    uv_close((uv_handle_t *)&rig->tick, NULL);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&rig->loop), 0);
    while (rig->lives < RIG_LIVES)
        close(rig->launchers[rig->lives++].socket);
    buffer_fini(&rig->text);
    free(rig);
}

struct trial *runner_rig_start(struct rig *rig, const char *script, struct runner_command command)
{
    struct buffer argv = {0};
    if (script) {
        buffer_printf(&argv, "/bin/sh%c-c%c%s", 0, 0, script);
        command.argv = (struct runner_strings){argv.data, argv.size + 1};
    }
    if (!command.identity.job)
        command.identity.job = 1;
    if (!command.identity.uid)
        command.identity.uid = geteuid();
    command.identity.attempt = ++rig->attempts;
    if (!command.directory)
        command.directory = rig->dir;
    if (!command.environment.size)
        command.environment = STRINGS("PATH=/usr/bin:/bin");
    struct trial *trial = next_trial(rig, command.identity);
    trial->attempt = rig->start ? rig->start(rig->start_context, &command, trial)
                                : runners_start(rig->runners, &command, trial);
    assert_quietly(!trial->ended);
    buffer_fini(&argv);
    return trial;
}

const struct runner_outcome *rig_await(struct rig *rig, struct trial *trial)
{
    rig_until(rig, trial->ended);
    return &trial->outcome;
}

void rig_on_finished(void *data, const char *stopped)
{
    struct rig *rig = data;
    rig->finished = true;
    text_copy(rig->stopped, sizeof rig->stopped, stopped ? stopped : "");
}

const char *rig_finish_job(struct rig *rig, uint64_t job)
{
    rig->finished = false;
    runners_finish_job(rig->runners, job, rig_on_finished, rig);
    rig_until(rig, rig->finished);
    return rig->stopped;
}

const char *rig_log(struct rig *rig, const struct runner_log *log)
{
    enum {
        CHUNK = 50001
    };
    struct error error;
    buffer_clear(&rig->text);
    for (struct runner_log_cursor cursor = {0}; cursor.position < log->size;) {
        size_t size;
        assert_succeeds(runner_log_read(runners_log_dir(rig->runners), log, &cursor,
                                        buffer_reserve(&rig->text, CHUNK), CHUNK, &size, &error));
        buffer_commit(&rig->text, size);
    }
    return buffer_text(&rig->text);
}

const char *rig_shell(struct rig *rig, const char *script)
{
    struct error error;
    char *line = mem_printf("cd %s && %s", rig->dir, script);
    FILE *output = popen(line, "r");
    buffer_clear(&rig->text);
    assert_succeeds(io_read_rest(fileno(output), script, 1 << 20, &rig->text, &error));
    ck_assert_msg(pclose(output) == 0, "%s failed", script);
    free(line);
    return buffer_text(&rig->text);
}

static bool has_line(struct rig *rig, const char *path)
{
    buffer_clear(&rig->text);
    return io_read_file(path, 64, &rig->text, NULL) && strchr(buffer_text(&rig->text), '\n');
}

pid_t rig_number(struct rig *rig, const char *file)
{
    char *path = mem_printf("%s/%s", rig->dir, file);
    rig_until(rig, has_line(rig, path));
    free(path);
    return (pid_t)strtol(rig->text.data, NULL, 10);
}

bool process_exists(pid_t pid)
{
    return kill(pid, 0) == 0;
}
