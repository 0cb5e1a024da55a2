/* An independent check of a schedule. It shares no code with the planner, and trusts no number in
 * the schedule. */
#ifndef TASKLOOM_PLAN_VERIFY_H
#define TASKLOOM_PLAN_VERIFY_H

#include "plan/lanes.h"

/* Proves that each task is in one lane of its class, that waits and signals pair up, that no
 * timing can deadlock the lanes, and that they order the two ends of every edge. */
bool lanes_verify(const struct lanes_input *input, const struct lanes *lanes, struct error *error);

#endif
