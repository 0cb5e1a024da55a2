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
#include "runner/process/fingerprint.h"
#include "runner/worker.h"

enum {
    NOBODY = 65534
};

struct answer {
    int calls, status;
    struct runner_fingerprint print;
    char failure[ERROR_MESSAGE_SIZE];
};

static void on_synced(void *data, const struct error *error)
{
    struct answer *answer = data;
    answer->calls++;
    text_copy(answer->failure, sizeof answer->failure, error ? error->message : "");
}

static void on_hashed(void *data, const struct runner_fingerprint *prints, size_t count,
                      const struct error *error)
{
    on_synced(data, error);
    if (count)
        ((struct answer *)data)->print = prints[count - 1];
}

static struct answer hash_as(struct rig *rig, uid_t uid, const char *path, const char *search)
{
    struct answer answer = {0};
    const struct runner_file files[] = {{.path = "another"}, {.path = path, .search = search}};
    runners_hash(rig->runners, uid, rig->dir, files, 2, on_hashed, &answer);
    rig_until(rig, answer.calls);
    return answer;
}

static struct runner_fingerprint hash(struct rig *rig, const char *path)
{
    return hash_as(rig, geteuid(), path, NULL).print;
}

static bool same(struct runner_fingerprint a, struct runner_fingerprint b)
{
    return !a.error && !b.error && memcmp(a.digest, b.digest, sizeof a.digest) == 0;
}

START_TEST(fingerprints_follow_content_alone)
{
    struct rig *rig = runner_rig_create(NULL);
    rig_shell(rig, "echo a >a; echo a >twin; echo b >b; mkfifo pipe; mkdir bin; cp b bin/a; "
                   "chmod +x bin/a");
    ck_assert(same(hash(rig, "a"), hash(rig, "twin")));
    ck_assert(!same(hash(rig, "a"), hash(rig, "b")));
    ck_assert_int_eq(hash(rig, "none").error, ENOENT);
    ck_assert_int_eq(hash(rig, "pipe").error, EINVAL);
    ck_assert(same(hash_as(rig, geteuid(), "a", "/none::bin").print, hash(rig, "b")));
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(a_folders_fingerprint_covers_all_below_it)
{
    struct rig *rig = runner_rig_create(NULL);
    rig_shell(rig, "mkdir -p d/e; echo 1 >d/e/f; ln -s .. d/e/up; echo 1 >out; ln -s ../out d/l");
    const char *changes[] = {"echo 2 >d/e/f", "mv d/e/f d/e/g", "mv d/e/g d", "touch d/new",
                             "echo 2 >out"};
    for (size_t i = 0; i < 5; i++) {
        const struct runner_fingerprint before = hash(rig, "d");
        rig_shell(rig, "touch d d/e");
        ck_assert(same(before, hash(rig, "d")));
        rig_shell(rig, changes[i]);
        ck_assert_msg(!same(before, hash(rig, "d")), "%s went unseen", changes[i]);
    }
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(size_and_time_are_a_shortcut_only_for_a_file_that_has_settled)
{
    struct rig *rig = runner_rig_create(NULL);
    rig_shell(rig, "seq 9999 >a");
    const int directory = open(rig->dir, O_PATH);
    const uint64_t now = clock_wall();
    const uint64_t later = now + 60 * SECOND;
    struct runner_file file = {.path = "a"};
    const struct runner_fingerprint true_print = fingerprint_take(directory, &file, later);

    file.known = fingerprint_take(directory, &file, now - 60 * SECOND);
    file.known.digest[0] ^= 1; /* shows whether the file is read */
    ck_assert(same(fingerprint_take(directory, &file, later), true_print));
    memcpy(file.known.stamp, true_print.stamp, RUNNER_STAMP_SIZE);
    ck_assert(same(fingerprint_take(directory, &file, later), file.known));

    rig_shell(rig, "tr 1 2 <a >b; touch -r a b; mv b a");
    ck_assert(!same(fingerprint_take(directory, &file, later), file.known));
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(answers_every_request_but_the_abandoned)
{
    struct rig *rig = runner_rig_create(NULL);
    enum {
        COUNT = 40
    };
    struct answer *answers = mem_array(struct answer, COUNT);
    struct file_request *requests[COUNT];
    const struct runner_file file = {.path = "/bin/sh"};
    for (size_t i = 0; i < COUNT; i++)
        requests[i] = runners_hash(rig->runners, geteuid(), "/", &file, 1, on_hashed, &answers[i]);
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
    const struct answer first = hash_as(rig, geteuid(), "/bin/sh", NULL);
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
            runners_hash(rig->runners, geteuid(), "/", &(struct runner_file){.path = "/bin/sh"}, 1,
                         on_hashed, &answer);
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
    ck_assert_int_eq(hash_as(rig, NOBODY, "a", NULL).print.error, EACCES);

    assert_contains(rig_run(rig, "true")->message, "root may not run work here");
    assert_contains(hash_as(rig, 0, "a", NULL).failure, "root may not run work here");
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

SUITE(fingerprints_follow_content_alone, a_folders_fingerprint_covers_all_below_it,
      size_and_time_are_a_shortcut_only_for_a_file_that_has_settled,
      answers_every_request_but_the_abandoned, a_request_whose_helper_is_killed_goes_to_another,
      syncs_the_file_system_of_a_directory_that_is_gone, a_worker_ends_with_all_that_it_started,
      admits_only_whom_the_rules_name, work_has_its_users_rights_and_no_more)
