/* Variables and channels. */
#include "base/clock.h"
#include "cli/actions.h"
#include "cli/document.h"
#include "cli/loop.h"
#include "cli/outputs.h"
#include "cli/source.h"

/* How many of `push`'s values are on offer at once. */
enum {
    WINDOW = 16
};

void verb_var_set(struct cli *cli)
{
    tl_value value;
    if (source_read_value(cli, cli_operand(cli, 1), &value) && cli_connect(cli))
        document_print(cli, tl_var_set(cli->client, cli_operand(cli, 0), value), NULL);
}

/* True once it is written. */
static bool hand_over(tl_value value, void *context)
{
    struct cli *cli = context;
    if (cli_has(cli, FLAG_SAVE))
        return outputs_save_value(cli, value, cli_flag(cli, FLAG_SAVE));
    if (cli_has(cli, FLAG_JSON))
        outputs_print_json(cli, value);
    else
        outputs_print_value(cli, value);
    return cli->exit_code == EXIT_OK && !cli->console.results.failure;
}

void verb_var_get(struct cli *cli)
{
    if (!cli_connect(cli))
        return;
    tl_reply *reply = tl_var_get(cli->client, cli_operand(cli, 0));
    if (cli_await(cli, reply))
        hand_over(tl_output(reply, NULL), cli);
}

static const char *field_shape(struct cli *cli, const json_t *variable, const char *key)
{
    return json_array_size(json_object_get(variable, key)) ? field_text(cli, variable, key) : "";
}

static void print_variables(struct cli *cli, json_t *list)
{
    static const struct field fields[] = {{"NAME", "name", field_text},
                                          {"TYPE", "type", field_text},
                                          {"SHAPE", "dims", field_shape},
                                          {">SIZE", "size", field_size},
                                          {0}};
    document_print_table(cli, json_object_get(list, "variables"), fields, false);
}

void verb_var_list(struct cli *cli)
{
    document_query(cli, "var_list", json_object(), print_variables);
}

void verb_var_remove(struct cli *cli)
{
    document_query(cli, "var_remove", json_pack("{ss}", "name", cli_operand(cli, 0)), NULL);
}

/* A verb's dealings with a channel, which Ctrl-C or --timeout may cut short. */
struct dealing {
    struct loop loop;
    double patience;
    uint64_t began;
    tl_status cut_short;
    /* In flight, the oldest at `ended`. */
    tl_reply *window[WINDOW];
    size_t started, ended;
};

static bool begin_dealing(struct dealing *dealing, struct cli *cli)
{
    *dealing = (struct dealing){.patience = TL_FOREVER, .began = clock_now()};
    return cli_seconds(cli, FLAG_PATIENCE, &dealing->patience) && loop_open(&dealing->loop, cli);
}

/* The newest go first, so that no value is taken while an earlier one is withdrawn. */
static void withdraw(struct dealing *dealing)
{
    for (size_t i = dealing->started; i-- > dealing->ended;)
        tl_abandon(dealing->window[i % WINDOW]);
}

/* Waits for the oldest request, which may still succeed after it was withdrawn. */
static tl_reply *end_oldest(struct dealing *dealing)
{
    tl_reply *reply = dealing->window[dealing->ended % WINDOW];
    while (!tl_done(reply) && !dealing->cut_short) {
        const double left = dealing->patience - (double)(clock_now() - dealing->began) / SECOND;
        if (dealing->patience >= 0 && left <= 0)
            dealing->cut_short = TL_TIMEOUT;
        else if (loop_turn(&dealing->loop, dealing->patience < 0 ? TL_FOREVER : left) ==
                 WAKE_INTERRUPTED)
            dealing->cut_short = TL_CANCELLED;
    }
    if (dealing->cut_short)
        withdraw(dealing);
    loop_await(&dealing->loop, reply);
    dealing->ended++;
    return reply;
}

static bool judge(struct dealing *dealing, tl_reply *reply, const char *undone)
{
    struct cli *cli = dealing->loop.cli;
    if (tl_result(reply) != TL_OK && dealing->cut_short)
        return cli_fail(cli, dealing->cut_short, "%s: %s", cli_operand(cli, 0), undone);
    return cli_await(cli, reply);
}

static bool settle(struct dealing *dealing, size_t kept, const char *undone)
{
    while (dealing->started - dealing->ended > kept) {
        tl_reply *reply = end_oldest(dealing);
        const bool succeeded = judge(dealing, reply, undone);
        tl_release(reply);
        if (!succeeded)
            return false;
    }
    return true;
}

static bool change_channel(struct dealing *dealing, const char *query)
{
    struct cli *cli = dealing->loop.cli;
    tl_reply *reply = document_ask(cli, query, json_pack("{ss}", "name", cli_operand(cli, 0)));
    dealing->window[dealing->started++ % WINDOW] = reply;
    return reply && settle(dealing, 0, "values are still waiting to be taken");
}

static bool push_values(struct dealing *dealing)
{
    static const char undone[] = "a value was not taken";
    struct cli *cli = dealing->loop.cli;
    for (size_t i = 1; cli_operand(cli, i); i++) {
        tl_value value;
        if (!source_read_value(cli, cli_operand(cli, i), &value) ||
            !settle(dealing, WINDOW - 1, undone))
            return false;
        dealing->window[dealing->started++ % WINDOW] =
            tl_push(cli->client, cli_operand(cli, 0), value);
        tl_buffer_destroy(cli->client, value.data);
    }
    return settle(dealing, 0, undone);
}

void verb_push(struct cli *cli)
{
    struct dealing dealing;
    if (!cli_operand(cli, 1) && !cli_has(cli, FLAG_CLOSE) && !cli_has(cli, FLAG_REOPEN)) {
        cli_complain(cli, TL_INVALID, "push needs a VALUE, or --close");
        return;
    }
    if (!begin_dealing(&dealing, cli))
        return;
    if ((!cli_has(cli, FLAG_REOPEN) || change_channel(&dealing, "channel_reopen")) &&
        push_values(&dealing) &&
        (!cli_has(cli, FLAG_CLOSE) || change_channel(&dealing, "channel_close")) &&
        cli_has(cli, FLAG_JSON))
        console_print(&cli->console, "{}\n");
    withdraw(&dealing);
    loop_close(&dealing.loop);
}

void verb_pop(struct cli *cli)
{
    struct dealing dealing;
    if (!begin_dealing(&dealing, cli))
        return;
    dealing.window[dealing.started++] = tl_pop(cli->client, cli_operand(cli, 0), hand_over, cli);
    tl_reply *reply = end_oldest(&dealing);
    if (tl_result(reply) == TL_STATE)
        cli_complain(cli, TL_FAILED, "%s: %s", cli_operand(cli, 0), tl_message(reply));
    else if (tl_result(reply) == TL_CANCELLED && !dealing.cut_short)
        cli_complain(cli, TL_IO, "%s: %s", cli_operand(cli, 0), tl_message(reply));
    else
        judge(&dealing, reply, "no value came");
    loop_close(&dealing.loop);
}
