/* Registered graphs, and calls of them. */
#include "cli/actions.h"
#include "cli/document.h"
#include "cli/loop.h"
#include "cli/outcome.h"
#include "cli/outputs.h"
#include "cli/source.h"

void verb_register(struct cli *cli)
{
    struct run_source source = {0};
    if (cli_connect(cli) && source_read_graph(&source, cli, cli_operand(cli, 1), false)) {
        tl_reply *reply = tl_register(cli->client, cli_operand(cli, 0), source.graph);
        if (source_await(&source, cli, reply))
            document_print(cli, reply, NULL);
    }
    source_fini(&source);
}

void verb_unregister(struct cli *cli)
{
    document_query(cli, "unregister", json_pack("{ss}", "name", cli_operand(cli, 0)), NULL);
}

static void print_graphs(struct cli *cli, json_t *list)
{
    static const struct field fields[] = {{"NAME", "name", field_text},
                                          {">SIZE", "bytes", field_size},
                                          {">CALLS", "calls", field_text},
                                          {0}};
    document_print_table(cli, json_object_get(list, "graphs"), fields, false);
}

void verb_graphs(struct cli *cli)
{
    document_query(cli, "registered", json_object(), print_graphs);
}

void verb_call(struct cli *cli)
{
    struct run_source source = {0};
    struct cli_loop loop;
    if (source_read_options(&source, cli) && loop_open(&loop, cli)) {
        tl_reply *reply = tl_call(cli->client, cli_operand(cli, 0), &source.options);
        loop_await(&loop, reply);
        loop_close(&loop);
        outputs_save(cli, reply);
        outputs_print(cli, reply);
        outcome_explain(cli, reply);
    }
    source_fini(&source);
}
