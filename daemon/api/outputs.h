/* A run's outputs on their way to a client. Loop thread only. */
#ifndef TASKLOOM_API_OUTPUTS_H
#define TASKLOOM_API_OUTPUTS_H

#include "api/request.h"
#include "jobs/runs.h"

/* As run_report_outputs(), for the request's next reply. A client that takes descriptors gets the
 * large ones as sealed memfds. */
void request_report_outputs(struct request *request, struct run *run, const struct graph *graph,
                            Wire__JobReport *report);

#endif
