/* Ties a store to the machine that runs its jobs. On another one, the daemon could not see the
 * commands that are still running, and would start them again. */
#ifndef TASKLOOM_STORE_HOST_H
#define TASKLOOM_STORE_HOST_H

#include "store/database.h"

/* Notes this machine as the store's, unless another one has unfinished jobs in it. */
bool host_claim(struct database *database, const char *directory, struct error *error);

#endif
