/* What a file's or folder's fingerprint covers. */
#include "support/runner_rig.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/macros.h"
#include "runner/files/fingerprint.h"

static struct fingerprint take(struct rig *rig, struct print_request request, uint64_t budget)
{
    struct file_reader reader = {.directory = open(rig->dir, O_PATH), .step = 1, .budget = budget};
    const struct fingerprint print = fingerprint_take(&reader, &request);
    close(reader.directory);
    file_reader_fini(&reader);
    return print;
}

static struct fingerprint hash(struct rig *rig, const char *path)
{
    return take(rig, (struct print_request){.path = path}, UINT64_MAX);
}

static bool same(struct fingerprint a, struct fingerprint b)
{
    return !a.error && fingerprint_same(&a, &b);
}

START_TEST(fingerprints_follow_content_and_the_executable_bit)
{
    struct rig *rig = runner_rig_create(NULL);
    rig_shell(rig, "echo a >a; echo a >twin; chmod 600 twin; echo b >b; mkfifo pipe; cp a tool; "
                   "chmod +x tool; ln -s a link; ln -s none nowhere");
    ck_assert(same(hash(rig, "a"), hash(rig, "twin")));
    ck_assert(same(hash(rig, "a"), hash(rig, "link")));
    ck_assert(!same(hash(rig, "a"), hash(rig, "b")));
    ck_assert(!same(hash(rig, "a"), hash(rig, "tool")));
    ck_assert_int_eq(hash(rig, "none").error, ENOENT);
    ck_assert_int_eq(hash(rig, "pipe").error, EINVAL);
    ck_assert(hash(rig, "link").link && hash(rig, "nowhere").link && !hash(rig, "a").link);
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(a_folders_fingerprint_covers_all_that_it_holds_or_links_to)
{
    struct rig *rig = runner_rig_create(NULL);
    rig_shell(rig,
              "mkdir -p d/e far; echo 1 >d/e/f; ln -s .. d/e/up; echo 1 >out; ln -s ../out d/l; "
              "ln -s ../far d/far; ln -s ../later d/later; ln -s self d/self; mkfifo d/pipe");
    static const char *const changes[] = {"echo 2 >d/e/f", "mv d/e/f d/e/g",  "mv d/e/g d",
                                          "touch d/new",   "echo 2 >out",     "touch far/x",
                                          "echo 1 >far/x", "chmod +x far/x",  "touch later",
                                          "mkdir d/empty", "ln -sfn . d/e/up"};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        const struct fingerprint before = hash(rig, "d");
        rig_shell(rig,
                  "touch d d/e out; echo $$ >d/.new" ASIDE_GOOD "; echo $$ >d/e/.f" ASIDE_FAILED);
        ck_assert(same(before, hash(rig, "d")));
        rig_shell(rig, changes[i]);
        ck_assert_msg(!same(before, hash(rig, "d")), "%s went unseen", changes[i]);
    }
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(a_folder_that_links_lead_to_many_times_is_read_once)
{
    struct rig *rig = runner_rig_create(NULL);
    rig_shell(rig, "mkdir 0; echo x >0/f; for i in $(seq 30); do mkdir $i; "
                   "ln -s ../$((i - 1)) $i/a; ln -s ../$((i - 1)) $i/b; done");
    ck_assert_int_eq(take(rig, (struct print_request){.path = "30"}, 2).error, 0);
    ck_assert_int_eq(take(rig, (struct print_request){.path = "30"}, 1).error, EAGAIN);
    runner_rig_destroy(rig);
}
END_TEST

START_TEST(size_and_time_are_a_shortcut_only_for_a_file_that_has_settled)
{
    struct rig *rig = runner_rig_create(NULL);
    rig_shell(rig, "seq 9999 >a");
    const struct fingerprint truth = hash(rig, "a");
    struct fingerprint known = truth;
    const struct print_request request = {.path = "a", .known = &known};
    known.content.low ^= 1; /* shows whether the file is read */
    known.flags &= (uint8_t)~FILE_STAMP_IS_SETTLED;
    ck_assert(same(take(rig, request, UINT64_MAX), truth));
    known.flags |= FILE_STAMP_IS_SETTLED;
    ck_assert(same(take(rig, request, 0), known));

    rig_shell(rig, "tr 1 2 <a >b; touch -r a b; mv b a");
    ck_assert(!same(take(rig, request, UINT64_MAX), known));
    ck_assert(!(hash(rig, "/proc/version").flags & FILE_STAMP_IS_PAST));
    runner_rig_destroy(rig);
}
END_TEST

SUITE(fingerprints_follow_content_and_the_executable_bit,
      a_folders_fingerprint_covers_all_that_it_holds_or_links_to,
      a_folder_that_links_lead_to_many_times_is_read_once,
      size_and_time_are_a_shortcut_only_for_a_file_that_has_settled)
