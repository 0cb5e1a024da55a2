/* The verbs that steer jobs. Each is silent when it succeeds. */
#include "cli/actions.h"
#include "cli/document.h"

static void for_each_job(struct cli *cli, tl_reply *(*request)(tl_client *client, tl_job job))
{
    VEC(tl_job) jobs = {0};
    VEC(tl_reply *) replies = {0};
    const size_t count = cli->arguments.operands.count;
    bool understood =
        (vec_reserve(&jobs, count) && vec_reserve(&replies, count)) || cli_no_memory(cli);
    for (size_t i = 0; understood && i < count; i++)
        understood = cli_job(cli, cli_operand(cli, i), &jobs.items[i]);
    for (size_t i = 0; understood && i < count; i++)
        replies.items[replies.count++] = request(cli->client, jobs.items[i]);
    vec_each (&replies, reply)
        document_print(cli, *reply, NULL);
    vec_fini(&jobs);
    vec_fini(&replies);
}

void verb_cancel(struct cli *cli)
{
    for_each_job(cli, tl_cancel);
}

void verb_pause(struct cli *cli)
{
    for_each_job(cli, tl_pause);
}

void verb_resume(struct cli *cli)
{
    for_each_job(cli, tl_resume);
}

void verb_step(struct cli *cli)
{
    for_each_job(cli, tl_step);
}

void verb_forget(struct cli *cli)
{
    for_each_job(cli, tl_forget);
}

void verb_close(struct cli *cli)
{
    for_each_job(cli, tl_close);
}
