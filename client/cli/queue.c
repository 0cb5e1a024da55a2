/* Slurm queues. */
#include "base/clock.h"
#include "cli/actions.h"
#include "cli/document.h"
#include "cli/table.h"

#include <stdio.h>
#include <unistd.h>

/* NULL for a word that is not UTF-8. */
static json_t *array_of(char *const *words)
{
    json_t *array = json_array();
    for (; words && *words; words++) {
        if (json_array_append_new(array, json_string(*words)) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

void verb_queue_add(struct cli *cli)
{
    uint32_t nodes = 0;
    double time = 0;
    double idle = 0;
    if (!cli_count(cli, FLAG_MAX_NODES, &nodes) || !cli_seconds(cli, FLAG_TIME, &time) ||
        !cli_seconds(cli, FLAG_IDLE, &idle))
        return;
    /* To the daemon, 0 means the default. */
    const json_int_t idle_nanoseconds =
        (json_int_t)(idle * SECOND) + (cli_has(cli, FLAG_IDLE) && idle == 0);
    document_query(cli, "queue_add",
                   json_pack("{ss sI sI sI so}", "name", cli_operand(cli, 0), "max_nodes",
                             (json_int_t)nodes, "time", (json_int_t)(time * SECOND), "idle",
                             idle_nanoseconds, "arguments", array_of(cli->arguments.command)),
                   NULL);
}

static const char *field_words(struct cli *cli, const json_t *object, const char *key)
{
    const char *text = "";
    size_t i = 0;
    json_t *word = NULL;
    json_array_foreach (json_object_get(object, key), i, word)
        text =
            console_format(&cli->console, "%s%s%s", text, i ? " " : "", document_show(cli, word));
    return text;
}

static const char *field_time_if_any(struct cli *cli, const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key)) > 0 ? field_duration(cli, object, key)
                                                               : "";
}

static void print_queues(struct cli *cli, json_t *list)
{
    static const struct field queue_fields[] = {
        {"QUEUE", "name", field_text},        {">MAX-NODES", "max_nodes", field_text},
        {">TIME", "time", field_time_if_any}, {">IDLE", "idle", field_time_if_any},
        {"SBATCH", "arguments", field_words}, {0}};
    static const struct field allocation_fields[] = {{"QUEUE", "queue", field_text},
                                                     {"ALLOCATION", "job", field_text},
                                                     {"STATE", "state", field_text},
                                                     {">COMMANDS", "running", field_text},
                                                     {">LEFT", "seconds_left", field_time_if_any},
                                                     {"NODES", "nodes", field_words},
                                                     {"REASON", "reason", field_text},
                                                     {0}};
    json_t *queues = json_object_get(list, "queues");
    json_t *allocations = json_array();
    size_t i = 0;
    json_t *queue = NULL;
    json_array_foreach (queues, i, queue) {
        size_t j = 0;
        json_t *allocation = NULL;
        json_array_foreach (json_object_get(queue, "allocations"), j, allocation) {
            json_object_set(allocation, "queue", json_object_get(queue, "name"));
            json_array_append(allocations, allocation);
        }
    }
    document_print_table(cli, queues, queue_fields, false);
    document_print_table(cli, allocations, allocation_fields, true);
    json_decref(allocations);
    json_array_foreach (queues, i, queue) {
        const char *problem = field_text(cli, queue, "problem");
        if (*problem)
            console_print(&cli->console, "\n%s: %s\n", field_text(cli, queue, "name"), problem);
    }
}

void verb_queue_list(struct cli *cli)
{
    document_query(cli, "queue_list", json_object(), print_queues);
}

void verb_queue_remove(struct cli *cli)
{
    document_query(cli, "queue_remove", json_pack("{ss}", "name", cli_operand(cli, 0)), NULL);
}

static bool change_queues(struct cli *cli, const char *query, json_t *arguments)
{
    tl_reply *reply = document_ask(cli, query, arguments);
    return reply && cli_await(cli, reply);
}

bool queue_hold_allocation(struct cli *cli, struct short_text *name)
{
    const char *allocation = getenv("SLURM_JOB_ID");
    if (!allocation || !*allocation)
        return cli_refuse(cli,
                          "--allocation works inside salloc or sbatch, which set SLURM_JOB_ID");
    struct short_text wanted;
    (void)snprintf(wanted.text, sizeof wanted.text, "allocation-%.12s-%d", allocation, getpid());
    if (!change_queues(cli, "queue_add", json_pack("{ss sb}", "name", wanted.text, "held", true)))
        return false;
    *name = wanted;
    return cli_has(cli, FLAG_OF(KEY_WHERE)) ||
           vec_push(&cli->arguments.flags, (struct given_flag){FLAG_OF(KEY_WHERE), name->text}) ||
           cli_no_memory(cli);
}

void queue_release_allocation(struct cli *cli, const struct short_text *name)
{
    if (*name->text)
        change_queues(cli, "queue_remove", json_pack("{ss}", "name", name->text));
}
