/* The requests that read jobs and change nothing. Loop thread only. */
#ifndef TASKLOOM_VIEWS_VIEWS_H
#define TASKLOOM_VIEWS_VIEWS_H

#include "api/request.h"

struct jobs;

void views_register(struct jobs *jobs, struct api *api);

/* Their context is the struct jobs. */
request_handler handle_list, handle_show, handle_why, handle_events, handle_trace;

#endif
