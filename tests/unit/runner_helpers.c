/* File requests and workers, and whose rights the launcher's children have. */
#include "support/runner_rig.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/file_request.h"
#include "runner/worker.h"

enum {
    NOBODY = 65534
};

struct answer {
    int calls, status;
    struct fingerprint print;
    char failure[ERROR_MESSAGE_SIZE];
};

static void on_synced(void *data, const struct error *error)
{
    struct answer *answer = data;
    answer->calls++;
    text_copy(answer->failure, sizeof answer->failure, error ? error->message : "");
}

static void on_hashed(void *data, struct span answers, const struct error *error)
{
    on_synced(data, error);
    for (int skipped = 0; skipped < 3; skipped++)
        (void)block_next(&answers);
    (void)block_read(&answers, &((struct answer *)data)->print, sizeof(struct fingerprint));
}

/* An adoption answers with the print of its output. */
static struct file_request *begin_hash(struct rig *rig, uid_t uid, const char *path,
                                       struct answer *answer)
{
    struct buffer command = {0};
    struct buffer steps = {0};
    entry_append(&command, &(struct file_entry){.kind = ENTRY_DIRECTORY, .name = rig->dir});
    entry_append(&command, &(struct file_entry){.kind = ENTRY_OUTPUT, .name = path});
    block_append(&steps, &(struct step_head){.kind = STEP_ADOPT}, sizeof(struct step_head));
    block_append(&steps, command.data, command.size);
    buffer_fini(&command);
    return runners_take_steps(rig->runners, uid, &steps, on_hashed, answer);
}

static struct answer hash_as(struct rig *rig, uid_t uid, const char *path)
{
    struct answer answer = {0};
    begin_hash(rig, uid, path, &answer);
    rig_until(rig, answer.calls);
    return answer;
}

static bool same(struct fingerprint a, struct fingerprint b)
{
    return a.type && !a.error && !b.error && digest_equal(a.content, b.content);
}

START_TEST(answers_every_request_but_the_abandoned)
{
    struct rig *rig = runner_rig_create(NULL);
    enum {
        COUNT = 40
    };
    struct answer *answers = mem_array(struct answer, COUNT);
    struct file_request *requests[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        requests[i] = begin_hash(rig, geteuid(), "/bin/sh", &answers[i]);
    for (size_t i = 0; i < COUNT; i += 2)
        file_request_abandon(requests[i]);
    for (size_t i = 1; i < COUNT; i += 2) {
        rig_until(rig, answers[i].calls);
        ck_assert(answers[i].calls == 1 && same(answers[i].print, answers[1].print));
        ck_assert_int_eq(answers[i - 1].calls, 0);
    }
    free(answers);
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(a_request_whose_helper_is_killed_goes_to_another)
{
    struct rig *rig = runner_rig_create(NULL);
    const struct answer first = hash_as(rig, geteuid(), "/bin/sh");
    const pid_t launcher = rig->launchers[0].pid;
    char *children = mem_printf("cat /proc/%d/task/%d/children", launcher, launcher);
    for (int syncs = 0; syncs < 2; syncs++) {
        const pid_t helper = (pid_t)strtol(rig_shell(rig, children), NULL, 10);
        ck_assert_int_gt(helper, 0);
        kill(helper, SIGSTOP);
        struct answer answer = {0};
        if (syncs)
            runners_sync(rig->runners, geteuid(), &rig->dir, 1, on_synced, &answer);
        else
            begin_hash(rig, geteuid(), "/bin/sh", &answer);
        kill(helper, SIGKILL);
        rig_until(rig, answer.calls && !process_exists(helper));
        ck_assert_str_eq(answer.failure, "");
        ck_assert(syncs || same(answer.print, first.print));
    }
    free(children);
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(syncs_the_file_system_of_a_directory_that_is_gone)
{
    struct rig *rig = runner_rig_create(NULL);
    struct answer answer = {0};
    const char *paths[] = {"/proc/no/where", "/proc"};
    runners_sync(rig->runners, geteuid(), paths, 2, on_synced, &answer);
    rig_until(rig, answer.calls);
    ck_assert_str_eq(answer.failure, "");
    runners_sync(rig->runners, geteuid() + 1, paths, 2, on_synced, &answer);
    rig_until(rig, answer.calls == 2);
    assert_contains(answer.failure, "--multi-user");
    runner_rig_destroy(rig);
}
END_TEST

static int worker_with_environment(int socket)
{
    (void)socket;
    return environ && *environ;
}

/* Sends the id of a child that it leaves behind, then exits with the byte that it reads. */
static int worker_main(int socket)
{
    const pid_t child = fork();
    char code = 0;
    if (child && write(socket, &child, sizeof child) > 0 && read(socket, &code, 1) == 1)
        return code;
    return pause();
}

static void on_worker_ended(void *data, int status, const struct error *refusal)
{
    struct answer *answer = data;
    answer->calls++;
    answer->status = status;
    text_copy(answer->failure, sizeof answer->failure, refusal ? refusal->message : "");
}

START_TEST(a_worker_ends_with_all_that_it_started)
{
    struct rig *rig = runner_rig_create(&(struct launcher_options){.worker_main = worker_main});
    enum {
        EXITS,
        IS_KILLED,
        LOSES_ITS_DAEMON
    };
    for (int way = EXITS; way <= LOSES_ITS_DAEMON; way++) {
        struct answer answer = {0};
        int socket;
        pid_t child;
        struct runner_worker *worker =
            runners_start_worker(rig->runners, geteuid(), &socket, on_worker_ended, &answer, NULL);
        ck_assert_int_eq(read(socket, &child, sizeof child), sizeof child);
        if (way == EXITS)
            ck_assert_int_eq(write(socket, "\7", 1), 1);
        if (way == IS_KILLED)
            runner_worker_kill(worker);
        if (way == LOSES_ITS_DAEMON) {
            rig_die(rig);
            waitpid(rig->launchers[0].pid, NULL, 0);
        } else {
            rig_until(rig, answer.calls);
            ck_assert_int_eq(answer.status, way == EXITS ? W_EXITCODE(7, 0) : SIGKILL);
        }
        ck_assert(!process_exists(child));
        close(socket);
    }
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(admits_only_whom_the_rules_name)
{
    struct error error;
    struct launcher_rules rules = {.multi_user = true};
    assert_fails(launcher_admits(&rules, 0, &error), "--allow-root");
    assert_fails(launcher_admits(&rules, NOBODY, &error), "system account");
    assert_fails(launcher_admits(&rules, 1234567, &error), "has no account");
    rules = (struct launcher_rules){.multi_user = true, .allow_system = true, .group = "root"};
    assert_fails(launcher_admits(&rules, 0, &error), "--allow-root");
    assert_fails(launcher_admits(&rules, NOBODY, &error), "not in the group root");
    rules.group = getgrgid(getpwuid(NOBODY)->pw_gid)->gr_name;
    assert_succeeds(launcher_admits(&rules, NOBODY, &error));
}
END_TEST

START_TEST(work_has_its_users_rights_and_no_more)
{
    if (geteuid() != 0) {
        puts("skipped: acting for another user needs root");
        return;
    }
    struct rig *rig = runner_rig_create(
        &(struct launcher_options){.rules = {.multi_user = true, .allow_system = true},
                                   .worker_main = worker_with_environment});
    const struct runner_outcome *outcome =
        rig_run(rig,
                "id -ru; id -u; id -G >/dev/stdout; grep CapPrm /proc/$$/status; "
                "ls /proc/$PPID/fd",
                .identity.uid = NOBODY, .directory = "/");
    char *expected =
        mem_printf("65534\n65534\n%u\nCapPrm:\t0000000000000000\n", getpwuid(NOBODY)->pw_gid);
    ck_assert_str_eq(rig_log(rig, &outcome->logs[RUNNER_STDOUT]), expected);
    free(expected);
    assert_contains(rig_run(rig, "true", .identity.uid = NOBODY)->message, "Permission denied");
    rig_shell(rig, "echo private >a");
    ck_assert_int_eq(hash_as(rig, NOBODY, "a").print.error, EACCES);

    assert_contains(rig_run(rig, "true")->message, "root may not run work here");
    assert_contains(hash_as(rig, 0, "a").failure, "root may not run work here");
    struct answer answer = {0};
    int socket;
    runners_start_worker(rig->runners, 0, &socket, on_worker_ended, &answer, NULL);
    rig_until(rig, answer.calls);
    assert_contains(answer.failure, "root may not run work here");
    runners_start_worker(rig->runners, NOBODY, &socket, on_worker_ended, &answer, NULL);
    rig_until(rig, answer.calls == 2);
    ck_assert_msg(answer.status == 0, "a worker has the daemon's environment");
    runner_rig_destroy(rig);
}
END_TEST

SUITE(answers_every_request_but_the_abandoned, a_request_whose_helper_is_killed_goes_to_another,
      syncs_the_file_system_of_a_directory_that_is_gone, a_worker_ends_with_all_that_it_started,
      admits_only_whom_the_rules_name, work_has_its_users_rights_and_no_more)
