/* Who may run work here, and taking on their rights in a child of the launcher. */
#include "runner/process/launcher.h"

#include <errno.h>
#include <grp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/mem.h"
#include "config/accounts.h"
#include "config/config.h"

enum {
    DEFAULT_FIRST_USER = 1000,
    NOBODY = 65534
};

struct launcher_rules account_rules(const struct config *config)
{
    return (struct launcher_rules){
        .multi_user = config->multi_user,
        .group = config->group,
        .allow_root = config->allow_root,
        .allow_system = config->allow_system_users,
        .first_user_uid = (uid_t)config->min_uid,
    };
}

static bool admit(const struct launcher_rules *rules, uid_t uid, struct account *account,
                  struct error *error)
{
    if (!rules->multi_user)
        return uid == geteuid() ||
               error_set(error, ERROR_DENIED,
                         "this daemon runs work for uid %u alone: uid %u needs --multi-user",
                         geteuid(), uid);
    if (!account_look_up(account, uid, error))
        return false;
    account_load_groups(account);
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
    if (rules->group && !account_is_member(account, rules->group))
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
