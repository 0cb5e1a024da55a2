/* The requests that steer a job: cancel, pause, resume, step and close. */
#include <inttypes.h>

#include "base/mem.h"
#include "jobs/lookup.h"
#include "jobs/requests/handlers.h"

/* Whether the job is as the action would leave it. */
static bool changes_nothing(const struct job_controls *controls, Record__Action action)
{
    return (action == RECORD__ACTION__PAUSE && controls->paused) ||
           (action == RECORD__ACTION__RESUME && !controls->paused) ||
           (action == RECORD__ACTION__CLOSE && !controls->open);
}

static void steer_live(struct request *request, struct job *job, const Record__Control *control)
{
    const struct job_controls *controls = &job->machine.controls;
    const Record__Action action = control->action;
    if (controls->cancels && (action == RECORD__ACTION__PAUSE || action == RECORD__ACTION__STEP)) {
        request_refuse(request, ERROR_STATE, "job %" PRIu64 " is being cancelled", job->id);
    } else if (action == RECORD__ACTION__STEP &&
               job->parts.list.items[0].plan->strategy != STRATEGY_STEP) {
        request_refuse(request, ERROR_STATE,
                       "job %" PRIu64 " runs by itself: only a graph whose strategy is \"step\" "
                       "takes steps",
                       job->id);
    } else {
        /* Even then its key is recorded, so that a late repeat can't undo what others did since. */
        if (control->key.len || !changes_nothing(controls, action))
            machine_steer(&job->machine, control);
        job_acknowledge(job, request, NULL);
    }
}

static void on_found(void *data, const struct found_job *found)
{
    const Record__Control *control = data;
    if (found->live)
        steer_live(found->request, found->live, control);
    else if (control->action == RECORD__ACTION__CANCEL || control->action == RECORD__ACTION__CLOSE)
        job_reply(found->request, found->id, found->state, NULL);
    else
        request_refuse(found->request, ERROR_STATE, "job %" PRIu64 " has already ended", found->id);
}

void handle_steer(void *jobs, struct request *request, const void *message)
{
    static const Record__Action actions[] = {
        [VERB_CANCEL] = RECORD__ACTION__CANCEL, [VERB_PAUSE] = RECORD__ACTION__PAUSE,
        [VERB_RESUME] = RECORD__ACTION__RESUME, [VERB_STEP] = RECORD__ACTION__STEP,
        [VERB_CLOSE] = RECORD__ACTION__CLOSE,
    };
    const Wire__JobRequest *asked = message;
    Record__Control *control = wire_new(request_arena(request), &record__control__descriptor);
    control->action = actions[handler_verb(request)];
    control->key = asked->key;
    job_lookup_to_change(jobs, request, asked->job, asked->key, on_found, control);
}
