/* The daemon under test: the real modules, joined as daemon/service joins them. */
#ifndef TASKLOOM_TESTS_SIM_SIM_DAEMON_H
#define TASKLOOM_TESTS_SIM_SIM_DAEMON_H

#include <stdbool.h>

/* Once, before any history. */
void sim_daemon_init(void);

/* Draws the settings that the daemons of this history have. */
void sim_daemon_configure(void);

void sim_daemon_start(void);

/* A crash takes the daemon down in the usual way too, which frees its memory, but cuts it off from
 * the disk, the runners and the clients first. */
void sim_daemon_stop(bool crash);

#endif
