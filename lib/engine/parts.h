/* Tasks that are added to a run. Each addition is a part: a top frame of its own, in which
 * stand-ins wait for the earlier tasks that it refers to. */
#ifndef TASKLOOM_ENGINE_PARTS_H
#define TASKLOOM_ENGINE_PARTS_H

#include "engine/activity.h"

/* A stand-in's first step. */
void parts_follow(struct executor *executor, struct activity *stand_in);

/* Sets the last state of a top-level task, and tells the stand-ins that wait for it. */
void parts_conclude(struct frame *frame, uint32_t task, uint8_t state);

#endif
