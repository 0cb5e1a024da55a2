/* Telling the user how a job or a call ended. Each takes the complete reply of a wait or a call. */
#ifndef CLI_OUTCOME_H
#define CLI_OUTCOME_H

#include "cli/cli.h"

/* Sets the exit code, and says what went wrong, with the failed task's last lines and how to retry.
 * With --json it prints the job's document instead. False if the reply has no outcome. */
bool outcome_explain(struct cli *cli, tl_reply *reply);

/* Prints the outputs: a single one alone, several with their names. */
void outcome_print_outputs(struct cli *cli, tl_reply *reply);
/* Bytes as they are, and anything else as JSON. */
void outcome_print_value(struct cli *cli, tl_value value);

#endif
