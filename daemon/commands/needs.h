/* Reads what a command's keys ask for, and refuses what could never be admitted. */
#ifndef TASKLOOM_COMMANDS_NEEDS_H
#define TASKLOOM_COMMANDS_NEEDS_H

#include "base/units.h"
#include "commands/scheduler.h"

/* A task's keys, with their defaults. Durations are nanoseconds. */
struct command_settings {
    const struct policy_amounts *demand; /* the group's */
    uint64_t site;                       /* for the policy: local, anywhere, or a queue's id */
    uint64_t length;                     /* the time that a node must have left */
    int64_t priority;
    uint64_t timeout;
    uint64_t retry_delay;
    uint32_t retries;
    bool writes;
};

/* On a failure, all but `demand`, `site` and `length` is still read. */
bool needs_read(struct command_group *group, const struct effect *effect,
                struct command_settings *settings, struct error *error);
/* Says that a command is too long for a queue's allocations. Yields false. */
bool needs_refuse_length(uint64_t length, const char *queue, uint64_t limit, struct error *error);
const char *needs_dimension_name(const struct commands *commands, unsigned dimension);
struct short_text needs_amount_text(unsigned dimension, uint64_t amount);

#endif
