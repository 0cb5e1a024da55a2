/* The runners, with runner/runners.h as their face to the daemon. Their processes and spools
 * outlive it, and a spool keeps a released record until its place is used again. */
#ifndef TASKLOOM_TESTS_SIM_VIRTUAL_RUNNERS_H
#define TASKLOOM_TESTS_SIM_VIRTUAL_RUNNERS_H

#include <stdbool.h>

void runners_begin_history(void);

/* Kills the runner of one of the running commands, if there is any. */
void runners_lose_one(void);

/* With no daemon: every process ends, and the spools lose some of what they were last given. */
void runners_cut_power(void);

/* Whether a command runs or an outcome is held, which after the end of every job is a leak. */
bool runners_hold_anything(void);

#endif
