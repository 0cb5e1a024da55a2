/* What a running command asks of the daemon: to add to its own job, or to run another. */
#ifndef TASKLOOM_TESTS_SIM_USER_NESTED_H
#define TASKLOOM_TESTS_SIM_USER_NESTED_H

#include "oracle/oracle.h"
#include "virtual/requests.h"

struct sim_command {
    struct sim_execution *execution;
    struct sim_call *call; /* or NULL */
    void (*done)(struct sim_command *command);
};

/* Calls `done`, perhaps at once, when it has nothing more to ask. */
void sim_command_begin(struct sim_command *command, void (*done)(struct sim_command *command));
void sim_command_end(struct sim_command *command);

#endif
