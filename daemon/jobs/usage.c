#include "jobs/usage.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/units.h"
#include "config.h"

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

void usage_set_tasks(struct job *job, uint64_t tasks)
{
    job->usage->tasks += tasks - job->tasks;
    job->tasks = tasks;
}

void usage_add_bytes(struct job *job, uint64_t bytes)
{
    job->usage->stored_bytes += bytes;
    job->bytes += bytes;
}

void usage_free_bytes(struct job *job, uint64_t bytes)
{
    job->usage->stored_bytes -= bytes;
    job->bytes -= bytes;
}

void usage_charge(void *jobs, uid_t owner, int64_t bytes)
{
    usage_of(jobs, owner)->stored_bytes += (uint64_t)bytes;
}

bool usage_check_tasks(const struct job *job, uint64_t tasks, struct error *error)
{
    const struct config *config = job->jobs->config;
    const struct jobs_usage *usage = job->usage;
    if (config->user_tasks && usage->tasks + tasks > config->user_tasks)
        return error_set(error, ERROR_LIMIT,
                         "%" PRIu64 " more tasks would pass your quota of %" PRIu64
                         " (user-tasks): your unfinished jobs have %" PRIu64 ". Wait for them, or "
                         "cancel some",
                         tasks, config->user_tasks, usage->tasks);
    return true;
}

bool usage_check_bytes(const struct job *job, uint64_t bytes, struct error *error)
{
    return usage_has_room(job->jobs, job->owner, bytes, error);
}

bool usage_has_room(void *jobs, uid_t owner, uint64_t bytes, struct error *error)
{
    const struct config *config = ((const struct jobs *)jobs)->config;
    const struct jobs_usage *usage = usage_of(jobs, owner);
    if (config->user_storage && usage->stored_bytes + bytes > config->user_storage)
        return error_set(error, ERROR_LIMIT,
                         "%s of graphs, logs and values is past your quota of %s (user-storage). "
                         "Free some with `taskloom forget`",
                         units_size(usage->stored_bytes + bytes).text,
                         units_size(config->user_storage).text);
    return true;
}
