/* Channels: where senders and receivers meet. A channel stores nothing. A value stays its sender's
 * until it is taken, and what both sides write about that is written in one loop turn, and so in
 * one transaction.
 *
 * Loop thread only. A callback may run before the call that causes it has returned, and must not
 * call anything here, except that `confirmed` may settle its borrower. */
#ifndef TASKLOOM_STATE_CHANNELS_H
#define TASKLOOM_STATE_CHANNELS_H

#include "state.pb-c.h"
#include "state/senders.h"
#include "value/value.h"

struct channel;
struct offer;

struct channels {
    struct store *store;
    const struct meter *meter;
    struct senders senders;
    struct map by_name;
    struct list stirred; /* channels that have lost an offer, and are looked at next turn */
    uv_idle_t next_turn;
    bool stopped;
};

/* Reads what the store has. Blocks. On failure, still call channels_fini(). */
bool channels_load(struct channels *channels, struct store *store, const struct meter *meter,
                   struct error *error);
void channels_start(struct channels *channels, uv_loop_t *loop);
/* Delivers nothing more. Offers and receivers may still be withdrawn. */
void channels_stop(struct channels *channels);
void channels_fini(struct channels *channels);

struct offer_options {
    struct parcel_id id;
    uint64_t origin;    /* offers of one origin are taken in order */
    bool recorded;      /* the sender records by itself that the value was taken */
    struct value value; /* "no value" closes the channel once all before it is taken */
    /* Called once, unless the offer is withdrawn. `error` is NULL if the value was taken. */
    void (*settled)(void *data, const struct error *error);
    void *data;
};

/* Sets *offer before anything is called. It is valid until it has settled or been withdrawn. */
void channel_offer(struct channels *channels, const char *name, const struct offer_options *options,
                   struct offer **offer);
void offer_withdraw(struct offer *offer);

/* Holds values that are not yet taken for good. A zeroed one is empty. */
struct borrower {
    struct list loans;
    uint64_t origin;                              /* its own offers need no loan */
    void (*confirmed)(struct borrower *borrower); /* by channel_confirm(); may be NULL */
};

/* The caller's memory, which must stay in place while it waits. */
struct receiver {
    struct list link;
    struct channel *channel;
    struct borrower *borrower; /* NULL takes the value for good */
    /* Called once. Both are NULL if the channel is closed, and else last for the call. */
    void (*receive)(struct receiver *receiver, const struct value *value,
                    const struct parcel_id *id);
};

void channel_await(struct channels *channels, uid_t owner, const char *name,
                   struct receiver *receiver);
/* Does nothing to one that has been served. */
void receiver_withdraw(struct receiver *receiver);

/* The first value that it has borrowed, and its channel's name; or NULL. */
const struct parcel_id *borrower_first(const struct borrower *borrower, const char **channel);
/* Gives all its loans to one that has none. */
void borrower_move(struct borrower *to, struct borrower *from);

/* Takes all that it has borrowed for good, or gives it back. */
void borrower_settle(struct borrower *borrower, bool taken);

/* Borrows both. */
Wire__Receipt receipt_to_wire(const char *channel, const struct parcel_id *id);

/* A client says that it has this value, perhaps from an earlier daemon. */
void channel_confirm(struct channels *channels, const char *name, const struct parcel_id *id);

/* Lets a closed channel take values again. */
void channel_reopen(struct channels *channels, uid_t owner, const char *name);

#endif
