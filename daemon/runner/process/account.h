/* Who may run work here, and taking on their rights in a child of the launcher. */
#ifndef TASKLOOM_RUNNER_PROCESS_ACCOUNT_H
#define TASKLOOM_RUNNER_PROCESS_ACCOUNT_H

#include "runner/process/launcher.h"

struct config;

/* The rules that the launcher is started with. They borrow settings that a reload leaves alone. */
struct launcher_rules account_rules(const struct config *config);

/* Checks the user against the rules, then takes their ids and groups for good. */
bool account_become(const struct launcher_rules *rules, uid_t uid, struct error *error);

#endif
