/* Locks on files, against a model that compares every two requests. */
#include "files/locks.h"
#include "base/path.h"
#include "support/suite.h"

enum {
    USERS = 24
};

struct user {
    struct lock_request *request; /* NULL while it has none */
    uint64_t job, arrival;
    uid_t uid;
    bool nested, held, awake;
    const char *reads, *writes; /* or "" */
};

static void wake(void *user)
{
    ((struct user *)user)->awake = true;
}

static bool overlap(const char *a, const char *b)
{
    return *a && *b && paths_overlap(span_of(a), span_of(b));
}

static bool conflict(const struct user *a, const struct user *b)
{
    return a->request && b->request && a->uid == b->uid && a->job != b->job &&
           (overlap(a->writes, b->writes) || overlap(a->writes, b->reads) ||
            overlap(a->reads, b->writes));
}

static void arrive(struct locks *locks, struct user *user, uint64_t arrival, bool own_job,
                   uint64_t *seed)
{
    static const char *const paths[] = {"",       "",    "",   "/",    "/a",   "/a/b", "/a/b/c",
                                        "/a/b/d", "/ab", "/e", "/e/f", "/e/g", "/h",   "/i"};
    static const struct lock_owner ancestor = {.job = UINT32_MAX};
    *user = (struct user){.job = own_job ? arrival : 1 + random_below(seed, 3),
                          .arrival = arrival,
                          .uid = random_below(seed, 8) == 0,
                          .nested = random_below(seed, 4) == 0,
                          .awake = true,
                          .reads = paths[random_below(seed, COUNT_OF(paths))],
                          .writes = paths[random_below(seed, COUNT_OF(paths))]};
    user->request = lock_request(
        locks,
        &(struct lock_options){.uid = user->uid,
                               .owner.job = user->job,
                               .ancestors = &ancestor,
                               .ancestor_count = user->nested,
                               .reads = {user->reads, strlen(user->reads) + !!*user->reads},
                               .writes = {user->writes, strlen(user->writes) + !!*user->writes},
                               .data = user});
}

/* It asks only when it has been woken, so a lost wake leaves it waiting for ever. */
static void step(struct user *user, const struct user *users, bool own_jobs)
{
    if (user->held) {
        lock_release(user->request);
        *user = (struct user){0};
        return;
    }
    bool must_wait = false;
    for (const struct user *other = users; other < users + USERS; other++)
        must_wait |=
            conflict(user, other) &&
            (other->held || (other->nested == user->nested && other->arrival < user->arrival));
    user->held = user->awake && lock_is_clear(user->request);
    user->awake = false;
    ck_assert(!(user->held && must_wait));
    ck_assert(user->held || must_wait || !own_jobs);
    if (user->held)
        lock_hold(user->request);
}

START_TEST(conflicting_requests_go_in_the_order_of_arrival_and_no_other_waits)
{
    uint64_t seed = suite_seed();
    for (int round = 0; round < 40; round++) {
        const bool own_jobs = round % 2;
        struct locks locks = {.wake = wake};
        struct user users[USERS] = {0};
        for (uint64_t time = 1; time < 1000; time++) {
            struct user *user = &users[random_below(&seed, USERS)];
            if (!user->request) {
                arrive(&locks, user, time, own_jobs, &seed);
            } else if (random_below(&seed, 10) == 0) {
                lock_release(user->request);
                *user = (struct user){0};
            } else {
                step(user, users, own_jobs);
            }
        }
        for (int turn = 0; turn < 2 * USERS * USERS; turn++)
            if (users[turn % USERS].request)
                step(&users[turn % USERS], users, own_jobs);
        ck_assert_uint_eq(locks.paths.nodes.count, 0);
        locks_fini(&locks);
    }
}

SUITE(conflicting_requests_go_in_the_order_of_arrival_and_no_other_waits)
