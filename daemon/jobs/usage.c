#include "jobs/usage.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/units.h"
#include "config/config.h"

/* What a job holds however small it is. */
#define JOB_OVERHEAD (4 * KIB)

struct jobs_usage *usage_of(struct jobs *jobs, uid_t uid)
{
    vec_each (&jobs->usages, usage)
        if ((*usage)->uid == uid)
            return *usage;
    struct jobs_usage *usage = mem_new(struct jobs_usage);
    usage->uid = uid;
    mem_check(vec_push(&jobs->usages, usage));
    return usage;
}

const struct jobs_usage *jobs_usage(const struct jobs *jobs, size_t index)
{
    return index < jobs->usages.count ? jobs->usages.items[index] : NULL;
}

void usage_set_state(struct job *job, Wire__JobState state)
{
    struct job_charges *charges = &job->charges;
    charges->usage->jobs[job->state] -= charges->counted;
    job->state = state;
    charges->counted = !job_is_call(job);
    charges->usage->jobs[state] += charges->counted;
}

void usage_set_tasks(struct job *job, uint64_t tasks)
{
    job->charges.usage->tasks += tasks - job->charges.tasks;
    job->charges.tasks = tasks;
}

void usage_add_bytes(struct job *job, uint64_t bytes)
{
    job->charges.usage->stored_bytes += bytes;
    job->charges.bytes += bytes;
}

void usage_free_bytes(struct job *job, uint64_t bytes)
{
    job->charges.usage->stored_bytes -= bytes;
    job->charges.bytes -= bytes;
}

uint64_t usage_footprint(const struct job *job, const struct value *params,
                         const Wire__Context *context)
{
    uint64_t bytes = JOB_OVERHEAD + (context ? wire__context__get_packed_size(context) : 0);
    vec_each (&job->parts.list, part)
        bytes += program_size(&part->program);
    for (size_t i = 0; params && i < part_graph(job->parts.list.items)->params.count; i++)
        bytes += value_view_of(&params[i]).size;
    return bytes;
}

void usage_add_memory(struct job *job, uint64_t bytes)
{
    job->charges.usage->job_memory += bytes;
    job->charges.memory += bytes;
}

void usage_release(struct job *job)
{
    usage_set_tasks(job, 0);
    job->charges.usage->job_memory -= job->charges.memory;
    job->charges.memory = 0;
    if (job_is_call(job))
        usage_free_bytes(job, job->charges.bytes);
}

bool usage_has_room_for_tasks(const struct config *config, const struct jobs_usage *usage,
                              uint64_t tasks, struct error *error)
{
    return !config->user_tasks || usage->tasks + tasks <= config->user_tasks ||
           error_set(error, ERROR_LIMIT,
                     "%" PRIu64 " more tasks would pass your quota of %" PRIu64
                     " (user-tasks): your unfinished jobs, calls and futures have %" PRIu64
                     ". Wait for them, or cancel some",
                     tasks, config->user_tasks, usage->tasks);
}

bool usage_check_tasks(const struct job *job, uint64_t tasks, struct error *error)
{
    return usage_has_room_for_tasks(job->jobs->config, job->charges.usage, tasks, error);
}

static bool has_storage(const struct config *config, const struct jobs_usage *usage, uint64_t bytes,
                        struct error *error)
{
    if (config->user_storage && usage->stored_bytes + bytes > config->user_storage)
        return error_set(error, ERROR_LIMIT,
                         "%s of graphs, logs and values is past your quota of %s (user-storage). "
                         "Free some with `taskloom forget`",
                         units_size(usage->stored_bytes + bytes).text,
                         units_size(config->user_storage).text);
    return true;
}

bool usage_check_bytes(const struct job *job, uint64_t bytes, struct error *error)
{
    return has_storage(job->jobs->config, job->charges.usage, bytes, error);
}

static bool has_memory(const struct config *config, uint64_t bytes, const char *holders,
                       const char *remedy, struct error *error)
{
    return !config->user_memory || bytes <= config->user_memory ||
           error_set(error, ERROR_LIMIT, "your %s would hold more than %s (user-memory). %s",
                     holders, units_size(config->user_memory).text, remedy);
}

bool usage_check_memory(const struct job *job, uint64_t bytes, struct error *error)
{
    return has_memory(job->jobs->config, job->charges.usage->job_memory + bytes, "unfinished jobs",
                      "Wait for them, or cancel some", error);
}

static void charge_state(void *jobs, uid_t owner, int64_t bytes)
{
    struct jobs_usage *usage = usage_of(jobs, owner);
    usage->stored_bytes += (uint64_t)bytes;
    usage->state_memory += (uint64_t)bytes;
}

static bool state_has_room(void *jobs, uid_t owner, uint64_t bytes, struct error *error)
{
    const struct config *config = ((const struct jobs *)jobs)->config;
    const struct jobs_usage *usage = usage_of(jobs, owner);
    return has_storage(config, usage, bytes, error) &&
           has_memory(config, usage->state_memory + bytes, "variables and closed channels",
                      "Remove or reopen some", error);
}

struct meter usage_meter(struct jobs *jobs)
{
    return (struct meter){charge_state, state_has_room, jobs};
}
