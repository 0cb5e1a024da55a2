/* Sends values to channels of other daemons. A peer is a connection file in the `peers` folder.
 * Each has one connection, made when it is first needed and again, backing off, while the peer is
 * down. Loop thread only, and no callback runs before its call has returned. */
#ifndef TASKLOOM_STATE_PEERS_H
#define TASKLOOM_STATE_PEERS_H

#include "state/senders.h"
#include "value/value.h"

struct config;
struct remote_offer;

struct peers {
    uv_loop_t *loop;
    const struct config *config;
    struct map by_path;
    bool stopped;
};

/* Closes the connections. Offers may still be ended, and the loop must run on. */
void peers_stop(struct peers *peers);
void peers_fini(struct peers *peers);

struct remote_offer_options {
    const char *peer;
    const char *channel;
    struct offer_id id; /* the same whenever this value is sent again */
    struct value value;
    /* Called once, unless the offer has been ended. `error` is NULL if the value was taken. */
    void (*settled)(void *data, const struct error *error);
    void *data;
};

/* Refuses a peer that is not configured for the id's owner. Values leave in the order given. */
struct remote_offer *peers_send(struct peers *peers, const struct remote_offer_options *options,
                                struct error *error);

/* Frees it, withdrawing its value if that has not been taken. `recorded` says that it will never
 * be sent again, so that the peer may forget it. */
void remote_offer_end(struct remote_offer *offer, bool recorded);

/* Why its peer can't be reached at the moment, or NULL. */
const char *remote_offer_obstacle(const struct remote_offer *offer);

#endif
