/* Looking at a graph without running it. */
#include "cli/actions.h"
#include "cli/source.h"

void verb_check(struct cli *cli)
{
    struct source source = {0};
    if (source_read_graph(&source, cli, cli_operand(cli, 0), false) && cli_has(cli, FLAG_JSON))
        console_print(&cli->console, "{\"valid\": true}\n");
    source_fini(&source);
}
