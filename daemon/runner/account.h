/* Taking on a user's rights, in a child of the launcher. */
#ifndef TASKLOOM_RUNNER_ACCOUNT_H
#define TASKLOOM_RUNNER_ACCOUNT_H

#include "runner/launcher.h"

/* Checks the user against the rules, then takes their ids and groups for good. */
bool account_become(const struct launcher_rules *rules, uid_t uid, struct error *error);

#endif
