/* What outlives any one job and is shared between a user's jobs: variables and channels, and the
 * requests of state.proto. Loop thread only. */
#ifndef TASKLOOM_STATE_STATE_H
#define TASKLOOM_STATE_STATE_H

#include "api/request.h"
#include "state/channels.h"
#include "state/peers.h"
#include "state/variables.h"

struct state {
    struct store *store;
    struct variables variables;
    struct channels channels;
    struct peers peers;
    struct quotas *quotas;
};

void state_register(struct state *state, struct api *api);

#endif
