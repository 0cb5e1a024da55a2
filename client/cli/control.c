/* The verbs that steer jobs. Each is silent when it succeeds. */
#include "cli/actions.h"
#include "cli/document.h"

/* Such as "c3". */
static bool is_call_id(const char *text)
{
    return text[0] == 'c' && text[1] && !text[1 + strspn(text + 1, "0123456789")];
}

/* `call_query` does the same to a call, or is NULL. */
static void for_each_job(struct cli *cli, tl_reply *(*request)(tl_client *client, tl_job job),
                         const char *call_query)
{
    VEC(tl_job) jobs = {0};
    VEC(tl_reply *) replies = {0};
    const size_t count = cli->arguments.operands.count;
    bool understood =
        (vec_reserve(&jobs, count) && vec_reserve(&replies, count)) || cli_no_memory(cli);
    for (size_t i = 0; understood && i < count; i++)
        understood = call_query && is_call_id(cli_operand(cli, i))
                         ? cli_connect(cli)
                         : cli_job(cli, cli_operand(cli, i), &jobs.items[i]);
    for (size_t i = 0; understood && i < count; i++) {
        const char *id = cli_operand(cli, i);
        replies.items[replies.count++] =
            is_call_id(id) ? tl_query(cli->client, call_query,
                                      console_format(&cli->console, "{\"call\": \"%s\"}", id))
                           : request(cli->client, jobs.items[i]);
    }
    vec_each (&replies, reply)
        document_print(cli, *reply, NULL);
    vec_fini(&jobs);
    vec_fini(&replies);
}

void verb_cancel(struct cli *cli)
{
    for_each_job(cli, tl_cancel, "cancel_call");
}

void verb_pause(struct cli *cli)
{
    for_each_job(cli, tl_pause, NULL);
}

void verb_resume(struct cli *cli)
{
    for_each_job(cli, tl_resume, NULL);
}

void verb_step(struct cli *cli)
{
    for_each_job(cli, tl_step, NULL);
}

void verb_forget(struct cli *cli)
{
    for_each_job(cli, tl_forget, NULL);
}

void verb_close(struct cli *cli)
{
    for_each_job(cli, tl_close, NULL);
}
