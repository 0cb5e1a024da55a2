/* `run --dry-run`: what would run and why. It is a call, and so leaves no job. */
#include "cli/actions.h"
#include "cli/document.h"
#include "cli/loop.h"
#include "cli/source.h"
#include "cli/table.h"

#include <inttypes.h>

/* A graph may have millions of kernels, and there is nothing to say about each. */
#define MOST_PASSED_OVER 200

enum verdict {
    VERDICT_RUNS,
    VERDICT_UP_TO_DATE,
    VERDICT_FAILS,
    VERDICT_SKIPPED,
    VERDICT_NONE, /* it is no command, and was only passed through */
    VERDICT_COUNT
};

static enum verdict verdict_of(struct cli *cli, const json_t *task)
{
    const char *state = field_text(cli, task, "state");
    if (json_is_true(json_object_get(task, "cached")))
        return VERDICT_UP_TO_DATE;
    if (strcmp(state, "succeeded") == 0)
        return *field_text(cli, task, "reason") ? VERDICT_RUNS : VERDICT_NONE;
    if (strcmp(state, "failed") == 0)
        return *field_text(cli, task, "message") ? VERDICT_FAILS : VERDICT_NONE;
    return VERDICT_SKIPPED;
}

static void print_verdicts(struct cli *cli, json_t *report)
{
    static const char *const words[VERDICT_COUNT] = {"would run", "up to date", "cannot run",
                                                     "skipped", "passed over"};
    uint64_t counts[VERDICT_COUNT] = {0};
    struct table table = {.console = &cli->console};
    table_columns(&table, "TASK EACH VERDICT REASON");
    size_t i = 0;
    json_t *task = NULL;
    json_array_foreach (json_object_get(report, "tasks"), i, task) {
        const enum verdict verdict = verdict_of(cli, task);
        if (++counts[verdict] > MOST_PASSED_OVER && verdict == VERDICT_NONE)
            continue;
        table_cell(&table, field_text(cli, task, "name"));
        table_cell(&table, format_variables(cli, json_object_get(task, "each")));
        table_cell(&table, words[verdict]);
        table_cell(&table, field_text(cli, task, verdict == VERDICT_FAILS ? "message" : "reason"));
    }
    table_print(&table);
    if (counts[VERDICT_NONE] > MOST_PASSED_OVER)
        console_print(&cli->console, "(%" PRIu64 " more were passed over)\n",
                      counts[VERDICT_NONE] - MOST_PASSED_OVER);
    console_warn(&cli->console, "%s: %" PRIu64 " would run, and %" PRIu64 " %s up to date",
                 cli_has(cli, FLAG_ADOPT) ? "the outputs that exist have been adopted"
                                          : "this was a dry run",
                 counts[VERDICT_RUNS], counts[VERDICT_UP_TO_DATE],
                 counts[VERDICT_UP_TO_DATE] == 1 ? "is" : "are");
}

void run_dry(struct cli_loop *loop, struct run_source *source)
{
    struct cli *cli = loop->cli;
    source->options.details = true;
    tl_reply *reply = tl_call_graph(cli->client, source->graph, &source->options);
    loop_await(loop, reply);
    loop_close(loop);
    if (tl_report_of(reply)->state < TL_JOB_SUCCEEDED) {
        source_await(source, cli, reply);
        return;
    }
    if (cli_has(cli, FLAG_JSON)) {
        cli_conclude(cli, tl_result(reply));
        document_print_json(cli, reply);
        return;
    }
    json_t *report = document_read(cli, reply);
    if (report && !cli_has(cli, FLAG_QUIET))
        print_verdicts(cli, report);
    json_decref(report);
    cli_await(cli, reply);
}
