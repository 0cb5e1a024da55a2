#include "state/channels.h"

#include "base/mem.h"
#include "state/names.h"

/* Exists while it is closed, or something waits on it. */
struct channel {
    struct channels *channels;
    struct list stirred;
    struct list offers;
    struct list lent;
    struct list receivers;
    uid_t owner;
    bool closed;
    char name[];
};

struct offer {
    struct list link; /* in the channel's `offers` or `lent` */
    struct list loan;
    struct channel *channel;
    struct borrower *borrower;
    struct offer_options options; /* `settled` is NULL once it is withdrawn */
};

static struct channel *channel_of(struct channels *channels, uid_t owner, struct span name)
{
    struct owned_name key;
    owned_name_init(&key, owner, name);
    struct map_entry *entry = mem_must(map_insert(&channels->by_name, MAP_OWNED(key)));
    if (!entry->value) {
        struct channel *channel = mem_must(calloc(1, sizeof *channel + name.size + 1));
        channel->channels = channels;
        channel->owner = owner;
        memcpy(channel->name, name.data, name.size);
        entry->value = channel;
    }
    return entry->value;
}

static struct store_key key_of(const struct channel *channel)
{
    return (struct store_key){STORE_CHANNELS, channel->owner, channel->name, strlen(channel->name)};
}

/* A closed channel is kept for good, so it counts against its owner's quotas. */
static void set_closed(struct channel *channel, bool closed)
{
    const int64_t size = METER_ITEM_BYTES + (int64_t)strlen(channel->name);
    meter_charge(channel->channels->meter, channel->owner, (closed - channel->closed) * size);
    channel->closed = closed;
}

static void drop_if_unused(struct channel *channel)
{
    if (channel->closed || !list_empty(&channel->offers) || !list_empty(&channel->lent) ||
        !list_empty(&channel->receivers))
        return;
    struct owned_name key;
    owned_name_init(&key, channel->owner, span_of(channel->name));
    map_remove(&channel->channels->by_name, MAP_OWNED(key));
    list_remove(&channel->stirred);
    free(channel);
}

static void settle(struct offer *offer, const struct error *error)
{
    list_remove(&offer->link);
    list_remove(&offer->loan);
    if (offer->options.settled)
        offer->options.settled(offer->options.data, error);
    value_release(&offer->options.value);
    free(offer);
}

static void take(struct offer *offer)
{
    struct senders *senders = &offer->channel->channels->senders;
    if (offer->options.recorded)
        senders_forget(senders, &offer->options.id);
    else
        senders_note_taken(senders, &offer->options.id);
    settle(offer, NULL);
}

static bool closes(const struct offer *offer)
{
    return offer->options.value.type == VALUE_NONE;
}

/* A value that is lent may come back, so later ones of its origin go only to the same borrower. */
static bool may_go_to(const struct offer *offer, const struct receiver *receiver)
{
    list_each (&offer->channel->lent, lent, struct offer, link)
        if (lent->options.origin == offer->options.origin)
            return lent->borrower == receiver->borrower;
    return true;
}

static void hand_over(struct offer *offer, struct receiver *receiver)
{
    struct borrower *borrower = receiver->borrower;
    list_remove(&receiver->link);
    receiver->receive(receiver, &offer->options.value, &offer->options.id);
    if (!borrower || borrower->origin == offer->options.origin) {
        take(offer);
        return;
    }
    offer->borrower = borrower;
    list_remove(&offer->link);
    list_push_back(&offer->channel->lent, &offer->link);
    list_push_back(&borrower->loans, &offer->loan);
}

static void deliver(struct channel *channel)
{
    list_each (&channel->offers, offer, struct offer, link) {
        if (closes(offer))
            return;
        if (senders_was_taken(&channel->channels->senders, &offer->options.id)) {
            take(offer);
            continue;
        }
        if (list_empty(&channel->receivers))
            return;
        list_each (&channel->receivers, receiver, struct receiver, link) {
            if (may_go_to(offer, receiver)) {
                hand_over(offer, receiver);
                break;
            }
        }
    }
}

static void turn_away(struct channel *channel)
{
    list_each (&channel->offers, offer, struct offer, link) {
        struct error error;
        error_format(&error, ERROR_STATE,
                     "the channel \"%s\" is closed; `taskloom push --reopen` opens it again",
                     channel->name);
        if (senders_was_taken(&channel->channels->senders, &offer->options.id))
            take(offer);
        else
            settle(offer, closes(offer) ? NULL : &error);
    }
    list_each (&channel->receivers, receiver, struct receiver, link) {
        list_remove(&receiver->link);
        receiver->receive(receiver, NULL, NULL);
    }
}

static void serve(struct channel *channel)
{
    if (channel->channels->stopped)
        return;
    if (!channel->closed)
        deliver(channel);
    const struct offer *first = list_first(&channel->offers, struct offer, link);
    if (!channel->closed && first && closes(first) && list_empty(&channel->lent)) {
        set_closed(channel, true);
        store_put(channel->channels->store, STORE_INSISTENT, key_of(channel),
                  (struct store_bytes){0}, NULL, NULL);
    }
    if (channel->closed)
        turn_away(channel);
    drop_if_unused(channel);
}

static void on_next_turn(uv_idle_t *idle)
{
    struct channels *channels = idle->data;
    uv_idle_stop(idle);
    while (!list_empty(&channels->stirred))
        serve(list_pop_front(&channels->stirred, struct channel, stirred));
}

/* Not served at once: when a connection or the daemon goes, all of its offers are withdrawn one by
 * one, and none that stood behind another may be taken meanwhile. */
static void stir(struct channel *channel)
{
    struct channels *channels = channel->channels;
    if (channels->stopped || list_linked(&channel->stirred))
        return;
    list_push_back(&channels->stirred, &channel->stirred);
    uv_idle_start(&channels->next_turn, on_next_turn);
}

void channel_offer(struct channels *channels, const char *name, const struct offer_options *options,
                   struct offer **offer)
{
    struct channel *channel = channel_of(channels, (uid_t)options->id.owner, span_of(name));
    struct offer *made = *offer = mem_new(struct offer);
    made->channel = channel;
    made->options = *options;
    made->options.value = value_retain(options->value);
    list_push_back(&channel->offers, &made->link);
    if (!closes(made) && senders_was_taken(&channels->senders, &options->id))
        take(made);
    serve(channel);
}

void offer_withdraw(struct offer *offer)
{
    offer->options.settled = NULL;
    stir(offer->channel);
    if (!offer->borrower)
        settle(offer, NULL);
}

void channel_await(struct channels *channels, uid_t owner, const char *name,
                   struct receiver *receiver)
{
    receiver->channel = channel_of(channels, owner, span_of(name));
    list_push_back(&receiver->channel->receivers, &receiver->link);
    serve(receiver->channel);
}

void receiver_withdraw(struct receiver *receiver)
{
    if (!list_linked(&receiver->link))
        return;
    list_remove(&receiver->link);
    stir(receiver->channel);
}

static void give_back(struct offer *offer)
{
    list_remove(&offer->loan);
    list_remove(&offer->link);
    offer->borrower = NULL;
    list_push_front(&offer->channel->offers, &offer->link);
    if (!offer->options.settled)
        settle(offer, NULL);
}

const struct parcel_id *borrower_first(const struct borrower *borrower, const char **channel)
{
    const struct offer *offer = list_first(&borrower->loans, struct offer, loan);
    if (!offer)
        return NULL;
    *channel = offer->channel->name;
    return &offer->options.id;
}

void borrower_move(struct borrower *to, struct borrower *from)
{
    while (!list_empty(&from->loans)) {
        struct offer *offer = list_pop_front(&from->loans, struct offer, loan);
        offer->borrower = to;
        list_push_back(&to->loans, &offer->loan);
    }
}

void borrower_settle(struct borrower *borrower, bool taken)
{
    while (!list_empty(&borrower->loans)) {
        struct offer *offer = taken ? list_first(&borrower->loans, struct offer, loan)
                                    : list_last(&borrower->loans, struct offer, loan);
        stir(offer->channel);
        if (taken)
            take(offer);
        else
            give_back(offer);
    }
}

Wire__Receipt receipt_to_wire(const char *channel, const struct parcel_id *id)
{
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    receipt.channel = unconst(channel);
    receipt.sender = (ProtobufCBinaryData){sizeof id->sender, unconst(&id->sender)};
    receipt.sequence = id->sequence;
    return receipt;
}

void channel_confirm(struct channels *channels, const char *name, const struct parcel_id *id)
{
    struct channel *channel = channel_of(channels, (uid_t)id->owner, span_of(name));
    struct borrower *borrower = NULL;
    list_each (&channel->lent, offer, struct offer, link) {
        if (memcmp(&offer->options.id, id, sizeof *id) == 0) {
            borrower = offer->borrower;
            take(offer);
            break;
        }
    }
    if (!borrower && meter_has_room(channels->meter, channel->owner, 0, NULL))
        senders_note_taken(&channels->senders, id);
    if (borrower && borrower->confirmed)
        borrower->confirmed(borrower);
    serve(channel);
}

void channel_reopen(struct channels *channels, uid_t owner, const char *name)
{
    struct channel *channel = channel_of(channels, owner, span_of(name));
    if (channel->closed)
        store_delete(channels->store, STORE_INSISTENT, key_of(channel), NULL, NULL);
    set_closed(channel, false);
    drop_if_unused(channel);
}

static void load_closed(void *channels, const struct store_item *item)
{
    const struct span name = {item->key.name, item->key.name_size};
    set_closed(channel_of(channels, item->key.owner, name), true);
}

bool channels_load(struct channels *channels, struct store *store, const struct meter *meter,
                   struct error *error)
{
    *channels = (struct channels){
        .store = store, .meter = meter, .senders = {.store = store, .meter = meter}};
    return senders_load(&channels->senders, error) &&
           store_scan(store, STORE_CHANNELS, load_closed, channels, error);
}

void channels_start(struct channels *channels, uv_loop_t *loop)
{
    uv_idle_init(loop, &channels->next_turn);
    channels->next_turn.data = channels;
}

void channels_stop(struct channels *channels)
{
    channels->stopped = true;
    uv_close((uv_handle_t *)&channels->next_turn, NULL);
}

void channels_fini(struct channels *channels)
{
    map_each (&channels->by_name, entry)
        free(entry->value);
    map_fini(&channels->by_name);
    senders_fini(&channels->senders);
}
