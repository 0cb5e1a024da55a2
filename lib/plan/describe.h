/* What `taskloom plan` prints: for each graph of a plan, its fused chains, its lanes and their
 * events, its critical path and its memory. Any thread; it takes as long as planning lanes does. */
#ifndef TASKLOOM_PLAN_DESCRIBE_H
#define TASKLOOM_PLAN_DESCRIBE_H

#include "base/buffer.h"
#include "plan/plan.h"

enum describe_format {
    DESCRIBE_TEXT, /* for people: long lists are cut short */
    DESCRIBE_JSON,
    DESCRIBE_DOT,
};

/* Appends the description, with lanes for that many workers. The lanes are verified first. */
bool plan_describe(const struct plan *plan, enum describe_format format, uint32_t workers,
                   struct buffer *out, struct error *error);

#endif
