/* One job: its tasks, with large sweeps summed up. */
#include "base/map.h"
#include "cli/actions.h"
#include "cli/document.h"
#include "cli/table.h"
#include "cli/width.h"

#include <inttypes.h>

/* What is shown without --all. */
enum {
    USUAL_TASKS = 200,
    USUAL_INSTANCES = 20,
    LONGEST_OUTPUT = 200,
    OUTPUT_ITEMS = 8 * LONGEST_OUTPUT /* bytes or elements, which more than fill those columns */
};

static void print_heading(struct cli *cli, json_t *job)
{
    struct console *console = &cli->console;
    const char *name = field_text(cli, job, "name");
    const tl_counts counts = field_counts(job);
    console_print(console, "Job %" PRIu64 "%s%s: %s%s%s\n", field_count(job, "id"),
                  *name ? ", " : "", name, field_state(cli, job),
                  json_is_true(json_object_get(job, "dry_run")) ? " (dry run)" : "",
                  json_is_true(json_object_get(job, "open")) ? ", open for more tasks" : "");
    console_print(console, "Submitted %s; ran for %s; %s\n", field_date(cli, job, "submitted"),
                  field_duration(cli, job, "seconds"), format_counts(cli, &counts));
    const json_t *error = json_object_get(job, "error");
    const char *task = field_text(cli, error, "task");
    if (json_is_object(error))
        console_print(console, "Cause: %s%s%s\n", task, *task ? ": " : "",
                      field_text(cli, error, "message"));
    size_t i = 0;
    json_t *notice = NULL;
    json_array_foreach (json_object_get(job, "notices"), i, notice)
        console_print(console, "Note: %s\n", document_show(cli, notice));
}

/* The variables of all the tasks, as the keys of an object. */
static json_t *variables_of(json_t *tasks)
{
    json_t *variables = json_object();
    size_t i = 0;
    json_t *task = NULL;
    json_array_foreach (tasks, i, task)
        json_object_update_missing(variables, json_object_get(task, "each"));
    return variables;
}

static void add_task(struct cli *cli, struct table *table, const json_t *task, json_t *variables)
{
    table_cell(table, field_text(cli, task, "name"));
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (variables, name, unused)
        table_cell(table, field_text(cli, json_object_get(task, "each"), name));
    table_cell(table, field_state(cli, task));
    table_cell(table, field_count(task, "attempts") ? field_text(cli, task, "attempts") : "");
    table_cell(table, field_duration(cli, task, "seconds"));
    table_cell(table, field_duration(cli, task, "cpu_seconds"));
    table_cell(table, field_size(cli, task, "memory"));
    table_cell(table, field_size(cli, task, "max_rss"));
    table_cell(table, field_text(cli, task, "node"));
    const char *message = field_text(cli, task, "message");
    table_cell(table, strcmp(message, "cancelled") == 0 ? "" : message);
    table_cell(table, field_text(cli, task, "reason"));
}

struct row {
    const json_t *task;
    const char *path;
    size_t rank; /* where its top-level task first came */
};

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left;
    const struct row *b = right;
    return a->rank == b->rank ? strverscmp(a->path, b->path) : a->rank < b->rank ? -1 : 1;
}

/* In the graph's order, with what is inside a task right after it. NULL without memory. */
static struct row *order_tasks(struct cli *cli, json_t *tasks)
{
    struct row *rows = calloc(json_array_size(tasks) + 1, sizeof *rows);
    struct map ranks = {0};
    for (size_t i = 0; rows && i < json_array_size(tasks); i++) {
        const json_t *task = json_array_get(tasks, i);
        const char *path = field_text(cli, task, "name");
        struct map_entry *rank = map_insert(&ranks, path, strcspn(path, "[/"));
        if (rank && !rank->number)
            rank->number = i + 1;
        rows[i] = (struct row){task, path, rank ? (size_t)rank->number : i + 1};
    }
    map_fini(&ranks);
    if (rows)
        qsort(rows, json_array_size(tasks), sizeof *rows, compare_rows);
    return rows;
}

static void print_tasks(struct cli *cli, json_t *tasks)
{
    struct table table = {.console = &cli->console};
    json_t *variables = variables_of(tasks);
    table_column(&table, "TASK", ALIGN_LEFT);
    const char *name = NULL;
    json_t *item = NULL;
    json_object_foreach (variables, name, item)
        table_column(&table, console_safe(&cli->console, name), ALIGN_LEFT);
    table_columns(&table, "STATE >ATTEMPTS >TIME >CPU >IN-USE >MEMORY NODE CAUSE REASON");
    struct row *rows = order_tasks(cli, tasks);
    cli->console.out.failed |= !rows;
    for (size_t i = 0; rows && i < json_array_size(tasks); i++)
        add_task(cli, &table, rows[i].task, variables);
    free(rows);
    table_print_apart(&table);
    json_decref(variables);
}

static void print_sweeps(struct cli *cli, json_t *sweeps)
{
    struct table table = {.console = &cli->console};
    table_columns(&table, "SWEEP >SIZE INSTANCES >FASTEST >MEAN >SLOWEST >MEMORY");
    size_t i = 0;
    json_t *sweep = NULL;
    json_array_foreach (sweeps, i, sweep) {
        const tl_counts counts = field_counts(sweep);
        const bool was_timed = json_number_value(json_object_get(sweep, "max_seconds")) > 0;
        table_cell(&table, field_text(cli, sweep, "name"));
        table_cell(&table, field_text(cli, json_object_get(sweep, "counts"), "total"));
        table_cell(&table, format_counts(cli, &counts));
        table_cell(&table, was_timed ? field_duration(cli, sweep, "min_seconds") : "");
        table_cell(&table, was_timed ? field_duration(cli, sweep, "mean_seconds") : "");
        table_cell(&table, was_timed ? field_duration(cli, sweep, "max_seconds") : "");
        table_cell(&table, was_timed ? field_size(cli, sweep, "max_rss") : "");
    }
    table_print_apart(&table);
}

static void print_outputs(struct cli *cli, json_t *outputs)
{
    struct table table = {.console = &cli->console};
    table_columns(&table, "OUTPUT VALUE");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (outputs, name, value) {
        table_cell(&table, console_safe(&cli->console, name));
        table_cell(&table, width_fit(&cli->console, document_show(cli, value), LONGEST_OUTPUT));
    }
    table_print_apart(&table);
}

static bool is_filtered(const struct cli *cli)
{
    return cli_has(cli, FLAG_TASK_STATE) ||
           (cli->arguments.verb->run == verb_show && cli_operand(cli, 1));
}

/* Whether the list may lack some tasks. The job's counts leave out the tasks inside calls, so for a
 * job with calls this can't be known for sure. */
static bool may_be_cut(const struct cli *cli, json_t *job)
{
    json_t *tasks = json_object_get(job, "tasks");
    const size_t shown = json_array_size(tasks);
    return shown == USUAL_TASKS ||
           (!is_filtered(cli) && shown >= USUAL_INSTANCES && shown != field_counts(job).total);
}

static void print_job(struct cli *cli, json_t *job)
{
    json_t *tasks = json_object_get(job, "tasks");
    print_heading(cli, job);
    print_tasks(cli, tasks);
    if (!cli_has(cli, FLAG_ALL) && may_be_cut(cli, job))
        console_print(&cli->console, "(%zu shown; show --all lists every task)\n",
                      json_array_size(tasks));
    print_sweeps(cli, json_object_get(job, "sweeps"));
    print_outputs(cli, json_object_get(job, "outputs"));
}

static void show_tasks(struct cli *cli, tl_job job, const char *task)
{
    const bool whole = cli_has(cli, FLAG_ALL) || cli_has(cli, FLAG_JSON);
    document_query(cli, "show",
                   json_pack("{sI so ss si si si}", "job", (json_int_t)job, "states",
                             document_of_flag(cli, FLAG_TASK_STATE), "task", task ? task : "",
                             "limit", whole ? 0 : USUAL_TASKS, "instance_limit",
                             whole || is_filtered(cli) ? 0 : USUAL_INSTANCES, "output_limit",
                             cli_has(cli, FLAG_JSON) ? 0 : OUTPUT_ITEMS),
                   print_job);
}

void show_job(struct cli *cli, tl_job job)
{
    show_tasks(cli, job, NULL);
}

void verb_show(struct cli *cli)
{
    tl_job job = 0;
    if (cli_job(cli, cli_operand(cli, 0), &job))
        show_tasks(cli, job, cli_operand(cli, 1));
}
