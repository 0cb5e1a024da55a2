/* Works out the order of commands by their files (graph/files.h) ahead of run_create() or
 * run_add(), which would otherwise do that themselves, however long it takes. The result is the
 * same: they give a draft's refusal where they would have come to it.
 *
 * One thread at a time, and an addition's draft is made and destroyed by the engine's owner. */
#ifndef TASKLOOM_ENGINE_FILES_DRAFT_H
#define TASKLOOM_ENGINE_FILES_DRAFT_H

#include "engine/engine.h"

struct order_draft;

/* For a run that is yet to be made, with the draft as its options' `order`, and then given the
 * other plans before it starts. Of `options`, this goes by `params`, `directory`, `unordered_parts`
 * and `catches`, and keeps no pointer. NULL if no plan has files. */
struct order_draft *order_draft_create(struct plan *const *plans, size_t count,
                                       const struct run_options *options);

/* For a run that has started. Until the draft is destroyed, the run doesn't end, takes no other
 * plan than this one, and holds back the readers that will wait for it. NULL if the plan has no
 * files, or is refused for another reason. */
struct order_draft *order_draft_addition(struct run *run, struct plan *plan);

/* False if that takes more than `budget` steps, and is to be done again with 0, which is no limit.
 * A budget is for the owner's thread. */
bool order_draft_work(struct order_draft *draft, uint64_t budget);

/* The order of all parts up to a refused one, between the work and the run's making. */
struct file_order *order_draft_order(const struct order_draft *draft);

/* An addition that run_add() hasn't taken leaves no trace. NULL is fine. */
void order_draft_destroy(struct order_draft *draft);

#endif
