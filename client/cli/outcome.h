/* Telling the user how a job or a call ended. */
#ifndef TASKLOOM_CLIENT_CLI_OUTCOME_H
#define TASKLOOM_CLIENT_CLI_OUTCOME_H

#include "cli/cli.h"

/* For the complete reply of a wait or a call. Sets the exit code, and says what went wrong, with
 * the failed task's last lines and how to retry. With --json it prints the job's document instead.
 * False if the reply has no outcome. */
bool outcome_explain(struct cli *cli, tl_reply *reply);
/* Says how many tasks were up to date, unless outcome_explain() has, and where their output is if
 * it was not shown. */
void outcome_tell_up_to_date(struct cli *cli, const tl_report *report, bool output_is_hidden);

#endif
