/* libuv's timers, idle handles and work queue, and the engine's timers, as events of the world. */
#ifndef TASKLOOM_TESTS_SIM_VIRTUAL_LOOP_H
#define TASKLOOM_TESTS_SIM_VIRTUAL_LOOP_H

#include <stdint.h>

/* How long it is until the loop's next turn. Always less than a commit or a reply takes. */
uint64_t loop_turn_time(void);

/* Runs the loop dry, as a daemon does last. Every handle must have been closed. */
void loop_finish(void);

#endif
