#include "state/senders.h"

#include "base/clock.h"
#include "base/mem.h"

#define KEY_SIZE offsetof(struct offer_id, sequence)
/* A sender that died without saying that it was done is remembered for this long. */
#define LIFETIME (7 * 24 * 3600 * SECOND)

struct stored_progress {
    uint64_t sequence;
    uint64_t when; /* by clock_wall() */
};

struct known_sender {
    struct list link;
    struct offer_id last;
    uint64_t when;
};

static struct store_key key_of(const struct offer_id *id)
{
    return (struct store_key){STORE_SENDERS, (uid_t)id->owner, &id->sender, sizeof id->sender};
}

static void remember(struct senders *senders, const struct offer_id *id, uint64_t when)
{
    struct map_entry *entry = mem_must(map_insert(&senders->by_key, id, KEY_SIZE));
    if (!entry->value) {
        entry->value = mem_new(struct known_sender);
        usage_add_state(usage_of(senders->quotas, (uid_t)id->owner), STATE_ITEM_BYTES);
    }
    struct known_sender *sender = entry->value;
    sender->last = *id;
    sender->when = when;
    list_remove(&sender->link);
    list_push_back(&senders->by_age, &sender->link);
}

static void load_one(void *data, const struct store_item *item)
{
    struct senders *senders = data;
    struct offer_id id = {.owner = item->key.owner};
    struct stored_progress progress;
    if (item->key.name_size != sizeof id.sender || item->size != sizeof progress)
        return;
    memcpy(&id.sender, item->key.name, sizeof id.sender);
    memcpy(&progress, item->value, sizeof progress);
    id.sequence = progress.sequence;
    remember(senders, &id, progress.when);
    if (progress.when + LIFETIME < clock_wall())
        senders_forget(senders, &id);
}

bool senders_load(struct senders *senders, struct error *error)
{
    return store_scan(senders->store, STORE_SENDERS, load_one, senders, error);
}

void senders_fini(struct senders *senders)
{
    list_each (&senders->by_age, sender, struct known_sender, link)
        free(sender);
    map_fini(&senders->by_key);
}

bool senders_was_taken(const struct senders *senders, const struct offer_id *id)
{
    const struct known_sender *sender = map_get(&senders->by_key, id, KEY_SIZE);
    return sender && sender->last.sequence >= id->sequence;
}

void senders_note_taken(struct senders *senders, const struct offer_id *id)
{
    if (senders_was_taken(senders, id))
        return;
    const struct stored_progress progress = {id->sequence, clock_wall()};
    const struct known_sender *oldest = list_first(&senders->by_age, struct known_sender, link);
    if (oldest && oldest->when + LIFETIME < progress.when)
        senders_forget(senders, &oldest->last);
    remember(senders, id, progress.when);
    store_put(senders->store, STORE_LAZY, key_of(id),
              (struct store_bytes){.data = &progress, .size = sizeof progress}, NULL, NULL);
}

void senders_forget(struct senders *senders, const struct offer_id *id)
{
    struct known_sender *sender = map_remove(&senders->by_key, id, KEY_SIZE);
    if (!sender)
        return;
    store_delete(senders->store, STORE_LAZY, key_of(id), NULL, NULL);
    usage_add_state(usage_of(senders->quotas, (uid_t)id->owner), -STATE_ITEM_BYTES);
    list_remove(&sender->link);
    free(sender);
}
