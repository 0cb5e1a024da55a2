/* The requests of admin.proto. Loop thread only. */
#ifndef TASKLOOM_SERVICE_ADMIN_H
#define TASKLOOM_SERVICE_ADMIN_H

#include "base/error.h"

struct daemon;

void admin_register(struct daemon *daemon);

/* Part of the above, from token_requests.c. */
void admin_register_tokens(struct daemon *daemon);

/* Answers those who wait for a drain: it is done, or with `error` it will not be. */
void admin_end_drains(struct daemon *daemon, const struct error *error);

#endif
