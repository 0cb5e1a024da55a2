#include "jobs/shell.h"

#include "base/units.h"

/* What a job holds however small it is. */
#define JOB_OVERHEAD (4 * KIB)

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
