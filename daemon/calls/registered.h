/* Graphs that users keep by name, to call. They are in the store, and after a restart they are
 * compiled again one by one, or when they are called. Each keeps its worker process, if it has one.
 * Loop thread only. */
#ifndef TASKLOOM_CALLS_REGISTERED_H
#define TASKLOOM_CALLS_REGISTERED_H

#include "api/request.h"
#include "jobs/programs/compile.h"

struct registered;
struct store;

/* Reads the names from the store, which blocks, and registers the handlers that change them. */
struct registered *registered_create(struct api *api, struct store *store,
                                     struct compiler *compiler, struct error *error);

/* Once the loop has run dry. */
void registered_destroy(struct registered *registered);

/* `plan` is borrowed. */
typedef void registered_found_fn(void *data, struct plan *plan);

/* Finds the asker's graph and calls `found`, usually at once; or else ends the request. */
void registered_find(struct registered *registered, struct request *request, struct span name,
                     registered_found_fn *found, void *data);

#endif
