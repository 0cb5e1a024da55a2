/* Lazy calls (proto/lazy.proto): each batch becomes a small graph, whose inputs and outputs are
 * values that stay here between batches. Loop thread only.
 */
#ifndef TASKLOOM_CALLS_LAZY_H
#define TASKLOOM_CALLS_LAZY_H

#include "base/list.h"
#include "base/map.h"

struct api;
struct jobs;

/* Zero it and set the first. */
struct lazy {
    struct jobs *jobs;

    struct map open;    /* spaces, by owner and key */
    struct list spaces; /* those, and closed ones whose last batch has yet to end */
};

void lazy_register(struct lazy *lazy, struct api *api);

/* After api_stop() and engine_destroy(), once the loop has run dry, and before jobs_destroy(). */
void lazy_fini(struct lazy *lazy);

#endif
