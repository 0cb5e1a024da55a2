/* What the simulated machine doesn't have: a cluster, descriptors in messages, and files that
 * commands read and write. No scenario asks for these. */
#include "api/request.h"
#include "cluster/slurm/slurm.h"
#include "world.h"

/* These take the place of functions whose parameters don't matter here. */
#define NEVER_CALLED(name) \
    void never_##name(void) __asm__(#name); \
    void never_##name(void) \
    { \
        violation("the simulation has no " #name "()"); \
    }

#pragma GCC diagnostic ignored "-Wunused-parameter"

static struct runners *local;

struct slurm *slurm_create(const struct slurm_options *options, struct error *error)
{
    local = options->runners;
    return (void *)world_new(int);
}

void slurm_register(struct slurm *slurm, struct api *api)
{
}

void slurm_stop(struct slurm *slurm)
{
}

void slurm_destroy(struct slurm *slurm)
{
}

void slurm_recover(struct slurm *slurm)
{
}

void *slurm_found(struct slurm *slurm, struct runner_attempt *attempt,
                  const struct runner_found *found)
{
    return NULL;
}

NEVER_CALLED(request_take_descriptor)
NEVER_CALLED(request_attach_descriptor)
NEVER_CALLED(runners_hash)
NEVER_CALLED(runner_log_copy)
NEVER_CALLED(runner_log_remove)

void agents_finish_job(struct agents *agents, uint64_t job, uid_t uid,
                       void (*done)(void *data, const char *stopped), void *data)
{
    runners_finish_job(local, job, done, data);
}
struct agents *slurm_agents(const struct slurm *slurm)
{
    return NULL;
}
struct slurm_queue *slurm_next_queue(const struct slurm *slurm, uid_t uid,
                                     const struct slurm_queue *previous)
{
    return NULL;
}
void *agents_data_of(const struct runner_attempt *attempt)
{
    return NULL;
}
