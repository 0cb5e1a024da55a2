/* A restart forgets a channel's offers, and senders and receivers then come back in any order. In
 * two cases that order would show, so these are stored:
 *
 * - A value that is lent to a pop. The client may have written it out already, so it must go to no
 *   other receiver before that client has said whether it did.
 * - An offer that stands ahead of a request to close, which must not overtake it.
 *
 * The next daemon puts a stand-in offer in the place of each, until its client is back. */
#include "state/reservations.h"

#include <endian.h>
#include <errno.h>
#include <signal.h>

#include "api/api.h"
#include "base/clock.h"
#include "base/mem.h"

/* How long a client is waited for, unless its process is seen to be gone. A client that tries to
 * reconnect does so twice a second. */
#define PATIENCE (300 * SECOND)
#define CHECK_MILLISECONDS 50

/* Stored as it is, like the next. Big-endian, so that a sender's offers are loaded in order. */
struct reservation_key {
    uint64_t kind;
    struct digest sender;
    uint64_t big_endian_sequence;
};

struct stored_reservation {
    uint64_t origin;
    uint64_t pid;
    struct digest borrower_key;
    char channel[];
};

struct absent_client {
    struct list link;
    struct offer *offer;
    struct borrower borrower; /* of a place, only `pid` is used */
    uint64_t deadline;
};

void offer_reserve(struct offer *offer, enum reservation kind, bool reserved)
{
    const struct channel *channel = offer->channel;
    const struct channels *channels = channel->channels;
    if (offer->reserved[kind] == reserved)
        return;
    offer->reserved[kind] = reserved;
    const struct offer_id *id = &offer->options.id;
    const struct reservation_key name = {kind, id->sender, htobe64(id->sequence)};
    const struct store_key key = {STORE_RESERVATIONS, channel->owner, &name, sizeof name};
    if (!reserved) {
        /* A daemon that stops drops every client, and they will be back. */
        if (!api_is_stopping(channels->api))
            store_delete(channels->store, STORE_LAZY, key, NULL, NULL);
        return;
    }
    const size_t size = sizeof(struct stored_reservation) + strlen(channel->name);
    struct stored_reservation *stored = mem_must(calloc(1, size + 1));
    stored->origin = offer->options.origin;
    stored->pid = (uint64_t)(kind == RESERVED_LOAN ? offer->borrower->pid : offer->options.pid);
    if (kind == RESERVED_LOAN)
        stored->borrower_key = offer->borrower->key;
    memcpy(stored->channel, channel->name, strlen(channel->name));
    store_put(channels->store, STORE_INSISTENT, key,
              (struct store_bytes){stored, size, free, stored}, NULL, NULL);
}

static void load_one(void *data, const struct store_item *item)
{
    struct channels *channels = data;
    struct reservation_key name;
    struct stored_reservation stored;
    if (item->key.name_size != sizeof name || item->size <= sizeof stored)
        return;
    memcpy(&name, item->key.name, sizeof name);
    memcpy(&stored, item->value, sizeof stored);
    const struct span channel = {(const char *)item->value + sizeof stored,
                                 item->size - sizeof stored};
    struct offer *offer = mem_new(struct offer);
    struct absent_client *absent = offer->absent = mem_new(struct absent_client);
    *absent =
        (struct absent_client){.offer = offer,
                               .borrower = {.key = stored.borrower_key, .pid = (pid_t)stored.pid},
                               .deadline = clock_now() + PATIENCE};
    list_push_back(&channels->absent, &absent->link);
    offer->channel = channel_of(channels, item->key.owner, channel);
    offer->options.id =
        (struct offer_id){item->key.owner, name.sender, be64toh(name.big_endian_sequence)};
    offer->options.origin = stored.origin;
    if (name.kind == RESERVED_LOAN) {
        offer->reserved[RESERVED_LOAN] = true;
        offer->borrower = &absent->borrower;
        list_push_back(&offer->channel->lent, &offer->link);
    } else {
        offer->reserved[RESERVED_PLACE] = true;
        mem_check(
            map_put(&offer->channel->places, &offer->options.id, sizeof(struct offer_id), offer));
        list_push_back(&offer->channel->offers, &offer->link);
    }
}

bool reservations_load(struct channels *channels, struct error *error)
{
    return store_scan(channels->store, STORE_RESERVATIONS, load_one, channels, error);
}

void offer_end_absence(struct offer *offer)
{
    if (offer->borrower)
        offer->borrower = NULL;
    else
        map_remove(&offer->channel->places, &offer->options.id, sizeof(struct offer_id));
    list_remove(&offer->absent->link);
    free(offer->absent);
    offer->absent = NULL;
}

static void check_absent(uv_timer_t *timer)
{
    struct channels *channels = timer->data;
    list_each (&channels->absent, absent, struct absent_client, link) {
        const pid_t pid = absent->borrower.pid;
        if ((pid > 0 && kill(pid, 0) != 0 && errno == ESRCH) || clock_now() >= absent->deadline)
            offer_withdraw(absent->offer);
    }
    if (list_empty(&channels->absent))
        uv_timer_stop(timer);
}

void reservations_start(struct channels *channels, uv_loop_t *loop)
{
    uv_timer_init(loop, &channels->absence_timer);
    channels->absence_timer.data = channels;
    uv_timer_start(&channels->absence_timer, check_absent, 0, CHECK_MILLISECONDS);
}

void reservations_fini(struct channels *channels)
{
    list_each (&channels->absent, absent, struct absent_client, link) {
        free(absent->offer);
        free(absent);
    }
}
