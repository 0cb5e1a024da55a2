/* The end of a job, on the agents that ran its commands. */
#include "cluster/agent/hub_internal.h"

#include "base/mem.h"
#include "base/text.h"

enum {
    STOPPED_TEXT_LIMIT = 800
};

struct hub_finish {
    struct hub *hub;
    struct list all;
    uint64_t job;
    size_t waiting;
    struct buffer stopped;
    void (*done)(void *data, const char *stopped);
    void *data;
};

static void finish_destroy(struct hub_finish *finish)
{
    list_remove(&finish->all);
    buffer_fini(&finish->stopped);
    free(finish);
}

static void on_finished_here(void *data, const char *stopped)
{
    struct hub_finish *finish = data;
    if (stopped)
        buffer_printf(&finish->stopped, "%s%s", finish->stopped.size ? ", " : "", stopped);

    finish->done(finish->data, finish->stopped.size ? finish->stopped.data : NULL);
    finish_destroy(finish);
}

static void count_down(struct hub_finish *finish)
{
    if (--finish->waiting == 0)
        runners_finish_job(finish->hub->options.runners, finish->job, on_finished_here, finish);
}

void hub_finish_tell(const struct hub_agent *agent, uint64_t job)
{
    Wire__AgentJob order = WIRE__AGENT_JOB__INIT;
    order.job = job;
    hub_tell(agent, WIRE__AGENT_VERB__VERB_AGENT_FINISH, &order);
}

/* Only an agent with background processes is waited for. One that is away learns on its return. */
static void involve(struct hub_finish *finish, struct hub_agent *agent)
{
    const struct map_entry *entry = map_find(&agent->jobs, MAP_ID(finish->job));
    if (!entry)
        return;
    if (entry->number && agent->reachable && !map_get(&agent->finishes, MAP_ID(finish->job))) {
        mem_check(map_put(&agent->finishes, MAP_ID(finish->job), finish));
        finish->waiting++;
    }
    map_remove(&agent->jobs, MAP_ID(finish->job));
    hub_finish_tell(agent, finish->job);
}

/* Which jobs an agent has is its own word, so only the owner's agents may hold up or add to an end.
 */
void hub_finish_job(struct hub *hub, uint64_t job, uid_t owner,
                    void (*done)(void *data, const char *stopped), void *data)
{
    struct hub_finish *finish = mem_new(struct hub_finish);
    *finish = (struct hub_finish){.hub = hub, .job = job, .waiting = 1, .done = done, .data = data};
    list_push_back(&hub->finishes, &finish->all);
    map_each (&hub->allocations, entry) {
        struct hub_allocation *allocation = entry->value;
        if (allocation->uid != owner)
            continue;
        list_each (&allocation->agents, agent, struct hub_agent, siblings)
            involve(finish, agent);
    }
    count_down(finish);
}

void hub_finish_hear(struct hub_agent *agent, const Wire__AgentJob *answer)
{
    struct hub_finish *finish = map_remove(&agent->finishes, MAP_ID(answer->job));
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

void hub_finishes_forgo(struct hub_agent *agent)
{
    map_each (&agent->finishes, entry)
        count_down(entry->value);
    map_fini(&agent->finishes);
}

/* The runners are destroyed next, and never call back after that. */
void hub_finishes_destroy(struct hub *hub)
{
    list_each (&hub->finishes, finish, struct hub_finish, all)
        finish_destroy(finish);
}
