/* Channels: where senders and receivers meet. A channel stores no values. A sender *offers* one and
 * keeps it until it is taken, and what both sides record about that is written in one loop turn,
 * and so in one transaction. A receiver outside the daemon first *borrows* the value, and takes it
 * by sending back a receipt.
 *
 * Loop thread only. A callback may run before the call that causes it has returned, and must not
 * call anything here, except that `confirmed` may settle its borrower. */
#ifndef TASKLOOM_STATE_CHANNELS_H
#define TASKLOOM_STATE_CHANNELS_H

#include "state.pb-c.h"
#include "state/senders.h"
#include "value/value.h"

struct api;
struct channel;
struct offer;

struct channels {
    struct store *store;
    struct quotas *quotas;
    const struct api *api;
    struct senders senders;
    struct map by_name;
    struct list changed; /* channels that have lost an offer, and are served next turn */
    uv_idle_t next_turn;
    struct list absent; /* of struct absent_client: see reservations.c */
    uv_timer_t absence_timer;
    bool stopped;
};

/* Reads what the store has. Blocks. On failure, still call channels_fini(). */
bool channels_load(struct channels *channels, struct store *store, struct quotas *quotas,
                   struct error *error);
void channels_start(struct channels *channels, uv_loop_t *loop);
/* Delivers nothing more. Offers and receivers may still be withdrawn. */
void channels_stop(struct channels *channels);
void channels_fini(struct channels *channels);

struct offer_options {
    struct offer_id id;
    uint64_t origin;    /* offers of one origin are taken in order */
    pid_t pid;          /* of the sender, if that is a local client */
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
    uint64_t origin;   /* its own offers need no loan */
    struct digest key; /* what its receipt must show; zero for a pop that gave no key */
    bool durable;      /* its loan is stored, so that the next daemon keeps the value for it */
    pid_t pid;         /* of a durable one that is a local client */
    void (*confirmed)(struct borrower *borrower); /* by channel_confirm(); may be NULL */
};

/* The caller's memory, which must stay in place while it waits. */
struct receiver {
    struct list link;
    struct channel *channel;
    struct borrower *borrower; /* NULL takes the value for good */
    /* Called once. `value` is NULL if the channel is closed, and else lasts for the call. */
    void (*receive)(struct receiver *receiver, const struct value *value);
};

void channel_await(struct channels *channels, uid_t owner, const char *name,
                   struct receiver *receiver);
/* Does nothing to one that has been served. */
void receiver_withdraw(struct receiver *receiver);

/* The receipt for all that it has borrowed, which must be something. It lasts as the loans do. */
Wire__Receipt borrower_receipt(const struct borrower *borrower);
/* Gives all its loans to one that has none, and gives that one a new key. */
void borrower_move(struct borrower *to, struct borrower *from);
/* Takes all that it has borrowed for good, or gives it back. */
void borrower_settle(struct borrower *borrower, bool taken);

/* A client shows a receipt, perhaps from an earlier daemon. False if the value went back to the
 * channel and can no longer be had. */
bool channel_confirm(struct channels *channels, const struct offer_id *id,
                     const Wire__Receipt *receipt);

/* Lets a closed channel take values again. */
void channel_reopen(struct channels *channels, uid_t owner, const char *name);

#endif
