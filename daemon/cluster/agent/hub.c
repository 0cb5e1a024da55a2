/* Allocations, and the agents in them. */
#include "cluster/agent/hub_internal.h"

#include <inttypes.h>

#include "base/mem.h"
#include "runner/log.h"

struct hub *hub_create(const struct hub_options *options)
{
    struct hub *hub = mem_new(struct hub);
    hub->options = *options;
    hub->folder = mem_printf("%s/agents", options->config->state_dir);
    hub->program = realpath("/proc/self/exe", NULL);
    if (!hub->program)
        hub->program = mem_text("taskloomd");
    hub->next_ticket = runner_log_new_file();
    ledger_init(&hub->ledger, hub->folder);
    (void)uv_timer_init(options->loop, &hub->tidy_timer);
    hub->tidy_timer.data = hub;
    return hub;
}

static void agent_destroy(struct hub_agent *agent)
{
    if (agent->caller)
        agent->caller->agent = NULL;
    list_remove(&agent->siblings);
    map_fini(&agent->attempts);
    map_fini(&agent->jobs);
    map_fini(&agent->finishes);
    free(agent);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void hub_destroy(struct hub *hub)
{
    if (!hub)
        return;
    map_each (&hub->allocations, entry) {
        struct hub_allocation *allocation = entry->value;
        list_each (&allocation->agents, agent, struct hub_agent, siblings)
            agent_destroy(agent);
        free(allocation);
    }
    map_fini(&hub->allocations);
    list_each (&hub->attempts, attempt, struct hub_attempt, base.all)
        hub_attempt_destroy(attempt);
    hub_finishes_destroy(hub);
    entrance_fini(&hub->entrance);
    ledger_fini(&hub->ledger);
    arena_fini(&hub->scratch);
    free(hub->folder);
    free(hub->program);
    uv_close((uv_handle_t *)&hub->tidy_timer, on_closed);
}

static void on_tidy_timer(uv_timer_t *timer)
{
    struct hub *hub = timer->data;
    if (hub->allocations.count)
        return;
    entrance_close(&hub->entrance);
    ledger_tidy(&hub->ledger);
}

void hub_tidy_soon(struct hub *hub)
{
    if (!hub->allocations.count)
        (void)uv_timer_start(&hub->tidy_timer, on_tidy_timer, 1, 0);
}

bool hub_open_allocation(struct hub *hub, uint64_t id, uid_t uid, struct error *error)
{
    if (map_get(&hub->allocations, MAP_ID(id)))
        return true;
    struct error ignored;
    if (!entrance_open(&hub->entrance, hub->options.loop, hub->options.config, hub->folder,
                       &hub_server_events, hub, error ? error : &ignored))
        return false;
    struct hub_allocation *allocation = mem_new(struct hub_allocation);
    *allocation = (struct hub_allocation){.id = id, .uid = uid};
    mem_check(map_put(&hub->allocations, MAP_ID(id), allocation));
    return true;
}

static void append_quoted(struct buffer *script, const char *word)
{
    buffer_append_text(script, "'");
    for (; *word; word++)
        if (*word == '\'')
            buffer_append_text(script, "'\\''");
        else
            buffer_append(script, word, 1);
    buffer_append_text(script, "'");
}

/* srun gives its standard input to every node, so the credential needs no shared file. */
void hub_script(const struct hub *hub, uint64_t id, struct buffer *script)
{
    const struct hub_allocation *allocation = map_get(&hub->allocations, MAP_ID(id));
    buffer_append_text(script,
                       "#!/bin/sh\n"
                       "unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_NTASKS_PER_NODE\n"
                       "exec srun --job-name=taskloom-agent --nodes=\"$SLURM_JOB_NUM_NODES\" "
                       "--ntasks=\"$SLURM_JOB_NUM_NODES\" --ntasks-per-node=1 --whole --overlap "
                       "--cpu-bind=none --mpi=none --export=ALL --kill-on-bad-exit=1 --wait=0 "
                       "--input=all --chdir=/ ");
    append_quoted(script, hub->program);
    buffer_append_text(script, " --agent - <<'END OF CREDENTIAL'\n");
    const struct agent_credential credential =
        entrance_credential(&hub->entrance, id, allocation->uid);
    agent_credential_write(&credential, script);
    buffer_append_text(script, "\nEND OF CREDENTIAL\n");
}

bool hub_has_room(const struct hub *hub, const struct hub_offer *offer, uint64_t instance,
                  struct error *error)
{
    const uint64_t quota = hub->options.config->user_connections;
    if (!quota)
        return true;
    uint64_t count = 0;
    map_each (&hub->allocations, entry) {
        const struct hub_allocation *allocation = entry->value;
        list_each (&allocation->agents, agent, struct hub_agent, siblings) {
            if (allocation->id == offer->allocation && agent->instance == instance)
                return true;
            count += allocation->uid == offer->uid;
        }
    }
    return count < quota ||
           error_set(error, ERROR_DENIED, "you have %" PRIu64 " agents (user-connections)", quota);
}

struct hub_agent *hub_agent_join(struct hub *hub, const struct hub_offer *offer, uint64_t instance)
{
    struct hub_allocation *allocation = map_get(&hub->allocations, MAP_ID(offer->allocation));
    if (!allocation)
        return NULL;
    list_each (&allocation->agents, known, struct hub_agent, siblings)
        if (known->instance == instance)
            return known;
    struct hub_agent *agent = mem_new(struct hub_agent);
    *agent = (struct hub_agent){.hub = hub, .offer = *offer, .instance = instance};
    agent->data = hub->options.events.joined(hub->options.context, agent, offer);
    allocation = map_get(&hub->allocations, MAP_ID(offer->allocation));
    if (!agent->data || !allocation) {
        agent_destroy(agent);
        return NULL;
    }
    list_push_front(&allocation->agents, &agent->siblings);
    return agent;
}

static void dismiss(struct hub_allocation *allocation)
{
    allocation->dismissed = true;
    list_each (&allocation->agents, agent, struct hub_agent, siblings)
        hub_tell(agent, WIRE__AGENT_VERB__VERB_AGENT_DISMISS, NULL);
}

void hub_dismiss_allocation(struct hub *hub, uint64_t id)
{
    struct hub_allocation *allocation = map_get(&hub->allocations, MAP_ID(id));
    if (allocation)
        dismiss(allocation);
}

void hub_end_allocation(struct hub *hub, uint64_t id)
{
    struct hub_allocation *allocation = map_remove(&hub->allocations, MAP_ID(id));
    if (!allocation)
        return;
    list_each (&allocation->agents, agent, struct hub_agent, siblings) {
        if (agent->caller)
            hub_send_away(agent->caller);
        hub_finishes_forgo(agent);
        map_fini(&agent->jobs);
    }
    list_each (&allocation->agents, agent, struct hub_agent, siblings) {
        hub_attempts_evict(agent, "its allocation ended");
        agent_destroy(agent);
    }
    free(allocation);
    hub_tidy_soon(hub);
}
