/* The end of a job, on the agents that ran its commands. */
#include "cluster/remote/internal.h"

#include "base/mem.h"
#include "base/text.h"

enum {
    STOPPED_TEXT_LIMIT = 800
};

struct remote_finish {
    struct agents *agents;
    struct list all;
    uint64_t job;
    size_t waiting;
    struct buffer stopped;
    void (*done)(void *data, const char *stopped);
    void *data;
};

static void finish_destroy(struct remote_finish *finish)
{
    list_remove(&finish->all);
    buffer_fini(&finish->stopped);
    free(finish);
}

static void on_finished_here(void *data, const char *stopped)
{
    struct remote_finish *finish = data;
    if (stopped)
        buffer_printf(&finish->stopped, "%s%s", finish->stopped.size ? ", " : "", stopped);

    finish->done(finish->data, finish->stopped.size ? finish->stopped.data : NULL);
    finish_destroy(finish);
}

static void count_down(struct remote_finish *finish)
{
    if (--finish->waiting == 0)
        runners_finish_job(finish->agents->options.runners, finish->job, on_finished_here, finish);
}

void remote_finish_tell(const struct agent_link *agent, uint64_t job)
{
    Wire__AgentJob order = WIRE__AGENT_JOB__INIT;
    order.job = job;
    agent_link_send(agent, WIRE__AGENT_VERB__VERB_AGENT_FINISH, &order);
}

/* Only an agent with background processes is waited for. One that is away learns on its return. */
static void involve(struct remote_finish *finish, struct agent_link *agent)
{
    const struct map_entry *entry = map_find(&agent->jobs, MAP_ID(finish->job));
    if (!entry)
        return;
    if (entry->number && agent->reachable && !map_get(&agent->finishes, MAP_ID(finish->job))) {
        mem_check(map_put(&agent->finishes, MAP_ID(finish->job), finish));
        finish->waiting++;
    }
    map_remove(&agent->jobs, MAP_ID(finish->job));
    remote_finish_tell(agent, finish->job);
}

/* Which jobs an agent has is its own word, so only the owner's agents may hold up or add to an end.
 */
void agents_finish_job(struct agents *agents, uint64_t job, uid_t owner,
                       void (*done)(void *data, const char *stopped), void *data)
{
    struct remote_finish *finish = mem_new(struct remote_finish);
    *finish = (struct remote_finish){
        .agents = agents, .job = job, .waiting = 1, .done = done, .data = data};
    list_push_back(&agents->finishes, &finish->all);
    map_each (&agents->allocations, entry) {
        struct agent_allocation *allocation = entry->value;
        if (allocation->uid != owner)
            continue;
        list_each (&allocation->agents, agent, struct agent_link, siblings)
            involve(finish, agent);
    }
    count_down(finish);
}

void remote_finish_hear(struct agent_link *agent, const Wire__AgentJob *answer)
{
    struct remote_finish *finish = map_remove(&agent->finishes, MAP_ID(answer->job));
    if (!finish)
        return;
    struct buffer *stopped = &finish->stopped;
    if (answer->stopped.len && stopped->size < STOPPED_TEXT_LIMIT) {
        buffer_append_text(stopped, stopped->size ? ", " : "");
        text_escape(stopped, (const char *)answer->stopped.data,
                    MIN(answer->stopped.len, STOPPED_TEXT_LIMIT));
        buffer_printf(stopped, " on %s", agent->offer.node);
    }
    count_down(finish);
}

void remote_finishes_forgo(struct agent_link *agent)
{
    map_each (&agent->finishes, entry)
        count_down(entry->value);
    map_fini(&agent->finishes);
}

/* The runners are destroyed next, and never call back after that. */
void remote_finishes_destroy(struct agents *agents)
{
    list_each (&agents->finishes, finish, struct remote_finish, all)
        finish_destroy(finish);
}
