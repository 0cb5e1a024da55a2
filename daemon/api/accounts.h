/* What the system's account database says of a user. That may be a network service, so these calls
 * may block: once the daemon serves, they belong off the loop. Any thread. */
#ifndef TASKLOOM_API_ACCOUNTS_H
#define TASKLOOM_API_ACCOUNTS_H

#include "config.h"
#include "runner/launcher.h"

/* The rules that the launcher is started with. They borrow settings that a reload leaves alone. */
struct launcher_rules account_rules(const struct config *config);

/* The user's name, or else the number as text; to free(). */
char *account_name(uid_t uid);

/* Finds a user by name. `gid` may be NULL. */
bool account_find(const char *name, uid_t *uid, gid_t *gid, struct error *error);

bool account_group_exists(const char *group);

/* Root is one, and so are the members of `admin_group`, which may be NULL. */
bool account_is_admin(uid_t uid, const char *admin_group);

#endif
