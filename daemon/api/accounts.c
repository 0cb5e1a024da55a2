#include "api/accounts.h"

#include "base/mem.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>

enum {
    USER_SCRATCH = 16 << 10,
    MAX_GROUP_SCRATCH = 64 << 20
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

struct user {
    struct passwd entry;
    char scratch[USER_SCRATCH];
};

/* By name, or with none by uid. */
static bool find_user(const char *name, uid_t uid, struct user *user)
{
    struct passwd *found = NULL;
    if (name)
        (void)getpwnam_r(name, &user->entry, user->scratch, sizeof user->scratch, &found);
    else
        (void)getpwuid_r(uid, &user->entry, user->scratch, sizeof user->scratch, &found);
    return found != NULL;
}

char *account_name(uid_t uid)
{
    struct user user;
    return find_user(NULL, uid, &user) ? mem_text(user.entry.pw_name) : mem_printf("%u", uid);
}

bool account_find(const char *name, uid_t *uid, gid_t *gid, struct error *error)
{
    struct user user;
    if (!find_user(name, 0, &user))
        return error_set(error, ERROR_NOT_FOUND, "there is no user \"%s\"", name);
    *uid = user.entry.pw_uid;
    if (gid)
        *gid = user.entry.pw_gid;
    return true;
}

/* A group's entry lists all its members, so it has no useful bound. */
static bool find_group(const char *name, gid_t *gid)
{
    struct group entry;
    struct group *found = NULL;
    int result = ERANGE;
    for (size_t size = USER_SCRATCH; result == ERANGE && size <= MAX_GROUP_SCRATCH; size *= 4) {
        char *scratch = mem_must(malloc(size));
        result = getgrnam_r(name, &entry, scratch, size, &found);
        free(scratch);
    }
    *gid = found ? entry.gr_gid : 0;
    return found != NULL;
}

bool account_group_exists(const char *group)
{
    gid_t gid = 0;
    return find_group(group, &gid);
}

bool account_is_admin(uid_t uid, const char *admin_group)
{
    struct user user;
    gid_t wanted = 0;
    if (uid == 0 || !admin_group || !find_group(admin_group, &wanted) ||
        !find_user(NULL, uid, &user))
        return uid == 0;
    int count = NGROUPS_MAX;
    gid_t *groups = mem_array(gid_t, NGROUPS_MAX);
    bool member = false;
    if (getgrouplist(user.entry.pw_name, user.entry.pw_gid, groups, &count) >= 0)
        for (int i = 0; i < count; i++)
            member |= groups[i] == wanted;
    free(groups);
    return member;
}
