/* Values on their way to the user: printed, or saved to files. */
#ifndef TASKLOOM_CLIENT_CLI_OUTPUTS_H
#define TASKLOOM_CLIENT_CLI_OUTPUTS_H

#include "cli/cli.h"

void outputs_print_json(struct cli *cli, tl_value value);
/* Bytes as they are, and anything else as JSON. */
void outputs_print_value(struct cli *cli, tl_value value);
/* Bytes as they are, unless the name ends in .npy; a tensor in NumPy's format. */
bool outputs_save_value(struct cli *cli, tl_value value, const char *path);

/* These take the complete reply of a wait or a call. The first saves those that --output names, and
 * the second prints the others: a single one alone, several with their names. */
void outputs_save(struct cli *cli, tl_reply *reply);
void outputs_print(struct cli *cli, tl_reply *reply);

#endif
