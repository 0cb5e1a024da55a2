/* Ways to end a request that handlers of every kind need. Loop thread only. */
#ifndef TASKLOOM_API_ENDINGS_H
#define TASKLOOM_API_ENDINGS_H

#include "api/request.h"

struct store;

/* Ends a request whose client has gone, or that the daemon's stop has cut short. */
void handler_give_up(struct request *request);

/* A store_done_fn that answers a request with an empty reply. */
void handler_acknowledge(void *request, const struct error *error);

/* The same once all that has been written so far is on disk, with the answer if the request has a
 * key. The request's hooks are dropped. */
void handler_acknowledge_stored(struct store *store, struct request *request);

#endif
