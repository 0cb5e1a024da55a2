/* The end of a job, on the agents that ran its commands. */
#include "cluster/remote/internal.h"

#include "base/mem.h"
#include "base/text.h"

void remote_finish_tell(const struct agent_link *agent, uint64_t job)
{
    Wire__AgentJob order = WIRE__AGENT_JOB__INIT;
    order.job = job;
    agent_link_send(agent, WIRE__AGENT_VERB__VERB_AGENT_FINISH, &order);
}

/* Only an agent with background processes is waited for. One that is away learns on its return. */
static void involve(struct agent_link *agent, uint64_t job, struct job_finish *finish)
{
    const struct map_entry *entry = map_find(&agent->jobs, MAP_ID(job));
    if (!entry)
        return;
    if (entry->number && agent->reachable && !map_get(&agent->finishes, MAP_ID(job))) {
        mem_check(map_put(&agent->finishes, MAP_ID(job), finish));
        job_finish_hold(finish);
    }
    map_remove(&agent->jobs, MAP_ID(job));
    remote_finish_tell(agent, job);
}

/* An agent can claim any job, so only the owner's agents may hold up an end or add to its text. */
void agents_finish_job(struct agents *agents, uint64_t job, uid_t owner,
                       void (*done)(void *data, const char *stopped), void *data)
{
    struct job_finish *finish = job_finish_begin(agents->options.runners, job, done, data);
    map_each (&agents->allocations, entry) {
        struct agent_allocation *allocation = entry->value;
        if (allocation->uid != owner)
            continue;
        list_each (&allocation->agents, agent, struct agent_link, siblings)
            involve(agent, job, finish);
    }
    job_finish_drop(finish, "");
}

void remote_finish_hear(struct agent_link *agent, const Wire__AgentJob *answer)
{
    struct job_finish *finish = map_remove(&agent->finishes, MAP_ID(answer->job));
    if (!finish)
        return;
    struct buffer stopped = {0};
    if (answer->stopped.len) {
        text_escape(&stopped, (const char *)answer->stopped.data,
                    MIN(answer->stopped.len, STOPPED_TEXT_LIMIT));
        buffer_printf(&stopped, " on %s", agent->offer.node);
    }
    job_finish_drop(finish, buffer_text(&stopped));
    buffer_fini(&stopped);
}

void remote_finishes_forgo(struct agent_link *agent)
{
    map_each (&agent->finishes, entry)
        job_finish_drop(entry->value, "");
    map_fini(&agent->finishes);
}
