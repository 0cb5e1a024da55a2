/* What the system's account database says of a user. That may be a network service, so these calls
 * may block: once the daemon serves, they belong off the loop. Any thread. */
#ifndef TASKLOOM_CONFIG_ACCOUNTS_H
#define TASKLOOM_CONFIG_ACCOUNTS_H

#include "base/error.h"

#include <pwd.h>

/* A zeroed one is ready. */
struct account {
    struct passwd entry;
    char strings[16 << 10]; /* which the entry points into */
    gid_t *groups;          /* after account_load_groups(); to free() */
    int group_count;
};

/* Fills in the entry. `error` may be NULL. */
bool account_look_up(struct account *account, uid_t uid, struct error *error);
void account_load_groups(struct account *account);

/* Whether it is among the groups that were loaded. */
bool account_is_member(const struct account *account, const char *group);

/* The user's name, or else the number as text; to free(). */
char *account_name(uid_t uid);

/* Finds a user by name. `gid` may be NULL. */
bool account_find(const char *name, uid_t *uid, gid_t *gid, struct error *error);

bool account_group_exists(const char *group);

/* Root is one, and so are the members of `admin_group`, which may be NULL. */
bool account_is_admin(uid_t uid, const char *admin_group);

#endif
