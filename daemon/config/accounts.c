#include "config/accounts.h"

#include "base/mem.h"

#include <errno.h>
#include <grp.h>

enum {
    FIRST_GROUP_ROOM = 16 << 10,
    MAX_GROUP_ROOM = 64 << 20
};

bool account_look_up(struct account *account, uid_t uid, struct error *error)
{
    struct passwd *found = NULL;
    const int failure =
        getpwuid_r(uid, &account->entry, account->strings, sizeof account->strings, &found);
    if (failure)
        return error_system(error, failure, "cannot look up the account of uid %u", uid);
    return found || error_set(error, ERROR_DENIED, "uid %u has no account on this machine", uid);
}

void account_load_groups(struct account *account)
{
    const struct passwd *user = &account->entry;
    /* Each failure says how many there are. */
    do {
        free(account->groups);
        account->groups = mem_array(gid_t, (size_t)account->group_count + 1);
    } while (getgrouplist(user->pw_name, user->pw_gid, account->groups, &account->group_count) < 0);
}

/* A group's entry lists all its members, so it has no useful bound. */
static bool find_group(const char *name, gid_t *gid)
{
    struct group entry;
    struct group *found = NULL;
    int failure = ERANGE;
    for (size_t size = FIRST_GROUP_ROOM; failure == ERANGE && size <= MAX_GROUP_ROOM; size *= 4) {
        char *strings = mem_must(malloc(size));
        failure = getgrnam_r(name, &entry, strings, size, &found);
        free(strings);
    }
    *gid = found ? entry.gr_gid : 0;
    return found != NULL;
}

bool account_is_member(const struct account *account, const char *group)
{
    gid_t wanted = 0;
    if (!find_group(group, &wanted))
        return false;
    for (int i = 0; i < account->group_count; i++)
        if (account->groups[i] == wanted)
            return true;
    return false;
}

char *account_name(uid_t uid)
{
    struct account account;
    return account_look_up(&account, uid, NULL) ? mem_text(account.entry.pw_name)
                                                : mem_printf("%u", uid);
}

bool account_find(const char *name, uid_t *uid, gid_t *gid, struct error *error)
{
    struct account account;
    struct passwd *found = NULL;
    (void)getpwnam_r(name, &account.entry, account.strings, sizeof account.strings, &found);
    if (!found)
        return error_set(error, ERROR_NOT_FOUND, "there is no user \"%s\"", name);
    *uid = found->pw_uid;
    if (gid)
        *gid = found->pw_gid;
    return true;
}

bool account_group_exists(const char *group)
{
    gid_t gid = 0;
    return find_group(group, &gid);
}

bool account_is_admin(uid_t uid, const char *admin_group)
{
    struct account account = {0};
    if (uid == 0 || !admin_group || !account_look_up(&account, uid, NULL))
        return uid == 0;
    account_load_groups(&account);
    const bool member = account_is_member(&account, admin_group);
    free(account.groups);
    return member;
}
