/* Calls, switches and loops, which run in frames of their own, and bound values. States are given
 * as in engine/task.h. */
#pragma once

#include "engine/executor.h"

/* Makes the callee's frame, unless the task ends without one. */
uint8_t call_enter(struct executor *executor, const struct site *site, struct frame **child);

/* An empty frame below the site, or NULL with executor->error. */
struct frame *call_create_frame(struct executor *executor, const struct site *site,
                                const struct plan_unit *unit);

/* At the end of a frame that has a parent. If it is a loop that goes on, readies it for its next
 * pass and returns true. */
bool call_next_pass(struct executor *executor, struct frame *frame);

/* Otherwise: gives the frame's outputs to its task, and destroys it. A failure has been noted. */
uint8_t call_leave(struct executor *executor, struct frame *frame);

uint8_t call_bind(struct executor *executor, const struct site *site);
