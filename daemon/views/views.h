/* The requests that read jobs and change nothing. Loop thread only. */
#ifndef TASKLOOM_VIEWS_VIEWS_H
#define TASKLOOM_VIEWS_VIEWS_H

#include "api/request.h"
#include "proto/jobs.pb-c.h"

struct jobs;

void views_register(struct jobs *jobs, struct api *api);

/* The oldest `limit` calls with effects: the peer's own, or with `all_users` all that it may see.
 * The reports are in the arena, and borrow from the calls. */
Wire__CallReport **views_describe_calls(const struct jobs *jobs, const struct peer *peer,
                                        bool all_users, size_t limit, struct arena *arena,
                                        size_t *count);

/* Their context is the struct jobs. */
request_handler handle_list, handle_show, handle_why, handle_events, handle_trace;

#endif
