/* The pass that turns a graph's references and attributes into a unit's slots and operands. */
#ifndef TASKLOOM_PLAN_LOWER_H
#define TASKLOOM_PLAN_LOWER_H

#include "plan/plan.h"

/* The ops of every unit of the plan must have been resolved. */
bool lower_unit(struct plan_unit *unit, struct error *error);

/* Once all units are lowered: keeps the value of each task that a loop's `while` names. */
bool lower_pin_conditions(struct plan_unit *unit, struct error *error);

#endif
