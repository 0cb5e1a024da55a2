/* /metrics in Prometheus's text format, and /healthz.
 *
 * They are served on the loop thread, so an answer shows that the loop is alive. Anyone who can
 * reach the port may read them, so they hold totals only, and nothing that a user wrote. */
#ifndef TASKLOOM_SERVICE_METRICS_H
#define TASKLOOM_SERVICE_METRICS_H

#include "base/buffer.h"
#include "proto/admin.pb-c.h"

struct daemon;
struct metrics;

/* Takes over the listening socket, leaving -1. */
struct metrics *metrics_create(struct daemon *daemon, int *fd, struct error *error);

/* Accepts NULL. The loop must run on for the memory to be freed. */
void metrics_destroy(struct metrics *metrics);

void metrics_write(const Wire__Status *status, struct buffer *out);

#endif
