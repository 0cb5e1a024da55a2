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

/* tl_pop()'s callback. It returns true once the value is written, which consumes it. */
static bool write_value(tl_value value, void *context)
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
        write_value(tl_output(reply, NULL), cli);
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

/* The requests that `push` or `pop` has in flight, which Ctrl-C or --timeout may cut short. */
struct channel_requests {
    struct cli_loop loop;
    double patience;
    uint64_t began;
    tl_status cut_short;
    /* In flight, the oldest at `ended`. */
    tl_reply *window[WINDOW];
    size_t started, ended;
};

static bool begin_dealing(struct channel_requests *requests, struct cli *cli)
{
    *requests = (struct channel_requests){.patience = TL_FOREVER, .began = clock_now()};
    return cli_seconds(cli, FLAG_PATIENCE, &requests->patience) && loop_open(&requests->loop, cli);
}

/* Abandons the requests in flight, newest first. In the other order a receiver could take a later
 * value after an earlier one was withdrawn, and see a gap. */
static void withdraw(struct channel_requests *requests)
{
    for (size_t i = requests->started; i-- > requests->ended;)
        tl_abandon(requests->window[i % WINDOW]);
}

/* Waits for the oldest request, which may still succeed after it was withdrawn. */
static tl_reply *end_oldest(struct channel_requests *requests)
{
    tl_reply *reply = requests->window[requests->ended % WINDOW];
    while (!tl_done(reply) && !requests->cut_short) {
        const double left = requests->patience - (double)(clock_now() - requests->began) / SECOND;
        if (requests->patience >= 0 && left <= 0)
            requests->cut_short = TL_TIMEOUT;
        else if (loop_turn(&requests->loop, requests->patience < 0 ? TL_FOREVER : left) ==
                 WAKE_INTERRUPTED)
            requests->cut_short = TL_CANCELLED;
    }
    if (requests->cut_short)
        withdraw(requests);
    loop_await(&requests->loop, reply);
    requests->ended++;
    return reply;
}

static bool judge(struct channel_requests *requests, tl_reply *reply, const char *undone)
{
    struct cli *cli = requests->loop.cli;
    if (tl_result(reply) != TL_OK && requests->cut_short)
        return cli_fail(cli, requests->cut_short, "%s: %s", cli_operand(cli, 0), undone);
    return cli_await(cli, reply);
}

static bool settle(struct channel_requests *requests, size_t kept, const char *undone)
{
    while (requests->started - requests->ended > kept) {
        tl_reply *reply = end_oldest(requests);
        const bool succeeded = judge(requests, reply, undone);
        tl_release(reply);
        if (!succeeded)
            return false;
    }
    return true;
}

static bool change_channel(struct channel_requests *requests, const char *query)
{
    struct cli *cli = requests->loop.cli;
    tl_reply *reply = document_ask(cli, query, json_pack("{ss}", "name", cli_operand(cli, 0)));
    requests->window[requests->started++ % WINDOW] = reply;
    return reply && settle(requests, 0, "values are still waiting to be taken");
}

static bool push_values(struct channel_requests *requests)
{
    static const char undone[] = "a value was not taken";
    struct cli *cli = requests->loop.cli;
    for (size_t i = 1; cli_operand(cli, i); i++) {
        tl_value value;
        if (!source_read_value(cli, cli_operand(cli, i), &value) ||
            !settle(requests, WINDOW - 1, undone))
            return false;
        requests->window[requests->started++ % WINDOW] =
            tl_push(cli->client, cli_operand(cli, 0), value);
        tl_buffer_destroy(cli->client, value.data);
    }
    return settle(requests, 0, undone);
}

void verb_push(struct cli *cli)
{
    struct channel_requests requests;
    if (!cli_operand(cli, 1) && !cli_has(cli, FLAG_CLOSE) && !cli_has(cli, FLAG_REOPEN)) {
        cli_complain(cli, TL_INVALID, "push needs a VALUE, or --close");
        return;
    }
    if (!begin_dealing(&requests, cli))
        return;
    if ((!cli_has(cli, FLAG_REOPEN) || change_channel(&requests, "channel_reopen")) &&
        push_values(&requests) &&
        (!cli_has(cli, FLAG_CLOSE) || change_channel(&requests, "channel_close")) &&
        cli_has(cli, FLAG_JSON))
        console_print(&cli->console, "{}\n");
    withdraw(&requests);
    loop_close(&requests.loop);
}

void verb_pop(struct cli *cli)
{
    struct channel_requests requests;
    if (!begin_dealing(&requests, cli))
        return;
    requests.window[requests.started++] =
        tl_pop(cli->client, cli_operand(cli, 0), write_value, cli);
    tl_reply *reply = end_oldest(&requests);
    if (tl_result(reply) == TL_STATE)
        cli_complain(cli, TL_FAILED, "%s: %s", cli_operand(cli, 0), tl_message(reply));
    else if (tl_result(reply) == TL_CANCELLED && !requests.cut_short)
        cli_complain(cli, TL_IO, "%s: %s", cli_operand(cli, 0), tl_message(reply));
    else
        judge(&requests, reply, "no value came");
    loop_close(&requests.loop);
}
