/* The flags that stand for a graph file's keys. */
#ifndef TASKLOOM_CLIENT_CLI_OVERRIDES_H
#define TASKLOOM_CLIENT_CLI_OVERRIDES_H

#include "cli/cli.h"

/* An object of graph keys, with --each under "each" and the task keys under "defaults". The caller
 * releases it. */
json_t *overrides_from_flags(struct cli *cli);

#endif
