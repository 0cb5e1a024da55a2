/* Keeps this machine's commands from using more memory than there is. Runners tell what each uses,
 * policy/pressure.h decides, and this holds back starts and has commands killed. */
#ifndef TASKLOOM_COMMANDS_MEMORY_H
#define TASKLOOM_COMMANDS_MEMORY_H

#include "commands/command.h"

struct memory_guard *memory_guard_create(struct commands *commands, uv_loop_t *loop);
void memory_guard_stop(struct memory_guard *guard);
/* After memory_guard_stop(), once the loop has run dry. */
void memory_guard_destroy(struct memory_guard *guard);

/* What commands may reserve. */
uint64_t memory_capacity(const struct config *config);

/* Whether commands may start on this machine now. If not, it calls commands_wake() when they may.
 */
bool memory_guard_admits(struct memory_guard *guard);
/* Why they may not, or NULL. */
const char *memory_guard_obstacle(const struct memory_guard *guard);

/* The runners' event. */
void attempt_usage(void *data, const struct runner_usage *usage);

/* For an attempt that was killed for its memory: returns what the next one reserves. */
uint64_t command_outgrew_memory(struct command *command);
/* Has it reserve at least this much from now on, as far as there is that much. */
void command_raise_memory(struct command *command, uint64_t bytes);

#endif
