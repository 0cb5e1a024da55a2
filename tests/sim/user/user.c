/* What the user does next. */
#include "kernels.h"
#include "user/steering.h"
#include "virtual/fiber.h"

enum {
    MOST_STEPS = 400
};

struct steering steerings[MOST_SIM_JOBS];
static bool may_submit;

static void cancel_at_most_twice(struct steering *self)
{
    if (self->job->run.cancels < 2)
        steering_cancel(self);
}

static void (*const verbs[])(struct steering *self) = {
    cancel_at_most_twice, cancel_at_most_twice, steering_pause,  steering_resume,
    steering_step,        steering_step,        steering_add,    steering_add,
    steering_retry,       steering_retry,       steering_retry,  steering_add_badly,
    steering_close,       steering_repeat,      steering_forget, steering_look};
static uint32_t verbs_in_use;

static void on_ready(void)
{
    may_submit = true;
    steering_submit(steerings);
}

void user_begin(void)
{
    for (uint32_t i = 0; i < scenario.job_count; i++)
        steerings[i] = (struct steering){.job = &scenario.jobs[i]};
    may_submit = false;
    verbs_in_use = (uint32_t)(random_next(&world.random) | random_next(&world.random));
    user_state_begin(on_ready);
}

void user_act(void)
{
    struct steering *self = &steerings[pick(scenario.job_count)];
    const uint32_t kinds = self->job->kinds;
    if (kinds & 1U << NODE_WITNESS && one_in(8))
        user_set_variable();
    if (kinds & (1U << NODE_SEND | 1U << NODE_RECV) && one_in(2))
        (one_in(2) ? user_push : user_pop)();
    if (!may_submit || self->call.under_way || steering_submit(self) || !self->submitted)
        return;
    const uint32_t verb = pick(COUNT_OF(verbs));
    if (self->forgotten)
        steering_look(self);
    else if (self->job->run.ended && one_in(2))
        steering_retry(self);
    else if (self->open && one_in(3))
        steering_add(self);
    else if (verbs_in_use & 1U << verb)
        verbs[verb](self);
}

/* The lowest tolerance among the job's tasks that will never end by themselves, if it has any. */
static bool is_stuck(const struct sim_job *job, enum stop *tolerance)
{
    *tolerance = STOP_ABORTED;
    for (uint32_t i = 0; i < scenario.node_count; i++)
        if (scenario.nodes[i]->job == job && kernels_stuck(scenario.nodes[i]))
            *tolerance = MIN(*tolerance, node_tolerance(scenario.nodes[i]));
    list_each (&job->executions, execution, struct sim_execution, link)
        if (execution->state == TASK_RUNNING && execution->node->duration == FOR_EVER)
            *tolerance = MIN(*tolerance, node_tolerance(execution->node));
    return *tolerance != STOP_ABORTED;
}

static bool has_stuck_kernel(const struct sim_job *job)
{
    for (uint32_t i = 0; i < scenario.node_count; i++)
        if (scenario.nodes[i]->job == job && kernels_stuck(scenario.nodes[i]))
            return true;
    return false;
}

/* The remedies, mildest first. None makes up for something that the daemon should have done. */
static bool help(struct steering *self, unsigned remedy)
{
    const struct sim_job *job = self->job;
    enum stop tolerance;
    if (remedy == 0 && self->paused)
        steering_resume(self);
    else if (remedy == 0 && self->open)
        steering_close(self);
    else if (remedy == 1 && is_stuck(job, &tolerance) && job_must_be_stopped(job) <= tolerance)
        steering_cancel(self);
    else if (remedy == 2 && job->kinds & (1U << NODE_RECV | 1U << NODE_SEND))
        return user_serve_channel();
    else if (remedy == 3 && job->steps < MOST_STEPS)
        steering_step(self);
    else if (remedy == 4 && job->run.replays && job->run.cancels < 3 && has_stuck_kernel(job))
        steering_cancel(
            self); /* docs/reliability.md: a replay that is held up ends only at the third */
    return self->call.under_way;
}

bool user_help(void)
{
    const struct steering *unfinished = NULL;
    for (unsigned remedy = 0; remedy < 5; remedy++) {
        const uint32_t first = pick(scenario.job_count);
        for (uint32_t i = 0; i < scenario.job_count; i++) {
            struct steering *self = &steerings[(first + i) % scenario.job_count];
            if (may_submit && steering_submit(self))
                return true;
            if (self->call.under_way || (self->submitted && !self->job->run.ended))
                unfinished = self;
            if (unfinished != self || self->call.under_way)
                continue;
            if (help(self, remedy))
                return true;
        }
    }
    require(!unfinished, "%s never ends",
            unfinished->call.under_way ? unfinished->call.name : unfinished->wait.name);
    return false;
}
