#include "runner/account.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/mem.h"

enum {
    DEFAULT_FIRST_USER = 1000,
    NOBODY = 65534,
    RECORD_ROOM = 4096,
    RECORD_LIMIT = 64 << 20
};

struct account {
    struct passwd entry;
    char strings[4 * RECORD_ROOM];
    gid_t *groups;
    int group_count;
};

static bool look_up(struct account *account, uid_t uid, struct error *error)
{
    struct passwd *found = NULL;
    const int failure =
        getpwuid_r(uid, &account->entry, account->strings, sizeof account->strings, &found);
    if (failure)
        return error_system(error, failure, "cannot look up the account of uid %u", uid);
    if (!found)
        return error_set(error, ERROR_DENIED, "uid %u has no account on this machine", uid);
    /* Each failure says how many there are. */
    do {
        free(account->groups);
        account->groups = mem_array(gid_t, (size_t)account->group_count + 1);
    } while (getgrouplist(found->pw_name, found->pw_gid, account->groups, &account->group_count) <
             0);
    return true;
}

static bool is_member(const struct account *account, const char *name)
{
    struct group entry;
    struct group *found = NULL;
    int failure = ERANGE;
    for (size_t size = RECORD_ROOM; failure == ERANGE && size <= RECORD_LIMIT; size *= 4) {
        char *strings = mem_must(malloc(size));
        failure = getgrnam_r(name, &entry, strings, size, &found);
        free(strings);
    }
    for (int i = 0; found && i < account->group_count; i++)
        if (account->groups[i] == entry.gr_gid)
            return true;
    return false;
}

static bool admit(const struct launcher_rules *rules, uid_t uid, struct account *account,
                  struct error *error)
{
    if (!rules->multi_user)
        return uid == geteuid() ||
               error_set(error, ERROR_DENIED,
                         "this daemon runs work for uid %u alone: uid %u needs --multi-user",
                         geteuid(), uid);
    if (!look_up(account, uid, error))
        return false;
    const char *name = account->entry.pw_name;
    if (uid == 0)
        return rules->allow_root ||
               error_set(error, ERROR_DENIED,
                         "root may not run work here unless the daemon has --allow-root");
    const uid_t first = rules->first_user_uid ? rules->first_user_uid : DEFAULT_FIRST_USER;
    if ((uid < first || uid == NOBODY) && !rules->allow_system)
        return error_set(error, ERROR_DENIED,
                         "the system account %s may not run work here unless the daemon has "
                         "--allow-system-users",
                         name);
    if (rules->group && !is_member(account, rules->group))
        return error_set(error, ERROR_DENIED, "%s may not run work here: not in the group %s", name,
                         rules->group);
    return true;
}

bool launcher_admits(const struct launcher_rules *rules, uid_t uid, struct error *error)
{
    struct account account = {0};
    const bool admitted = admit(rules, uid, &account, error);
    free(account.groups);
    return admitted;
}

static bool take_ids(const struct account *account, struct error *error)
{
    const uid_t uid = account->entry.pw_uid;
    const gid_t gid = account->entry.pw_gid;
    /* It holds the daemon's descriptors, so its user must not be able to trace it. */
    if (setgroups((size_t)account->group_count, account->groups) < 0 ||
        setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_system(error, errno, "cannot take the rights of %s", account->entry.pw_name);
    return true;
}

bool account_become(const struct launcher_rules *rules, uid_t uid, struct error *error)
{
    struct account account = {0};
    const bool done =
        admit(rules, uid, &account, error) && (!rules->multi_user || take_ids(&account, error));
    free(account.groups);
    return done;
}
