/* One call in progress. Loop thread only. */
#ifndef TASKLOOM_CALLS_CALL_H
#define TASKLOOM_CALLS_CALL_H

#include "calls/calls.h"
#include "jobs/job.h"

/* In its request's arena. */
struct call {
    struct calls *calls;
    struct request *request;
    const Wire__CallRequest *message;
    struct plan *plan;

    /* A call of kernels alone needs only a run. */
    struct run_handler handler;
    struct run *run;
    struct jobs_usage *usage; /* its user's */
    struct list link;

    /* Any other needs a job, to carry out its effects. */
    struct job *job; /* NULL once it has ended */
    struct job_waiter waiter;
    struct borrower received; /* from then until its client has the report */
    uint64_t loan;
};

/* Makes the job of a call that has been admitted, with one value for each parameter, and starts
 * it. The job answers the request, unless this gives false. */
bool call_start_job(struct call *call, const struct value *params, struct error *error);

#endif
