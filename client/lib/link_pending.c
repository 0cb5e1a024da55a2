#include "link_pending.h"

/* An id has a slot's index in its low bits, and above them how often that slot has been used. */
enum {
    INDEX_BITS = 24,
    INDEX_MASK = (1 << INDEX_BITS) - 1
};

static bool add_free_slot(struct link_pending *pending)
{
    if (pending->slots.count > INDEX_MASK || !vec_reserve(&pending->slots, 2))
        return false;
    if (pending->slots.count == 0)
        pending->slots.items[pending->slots.count++] = (struct link_slot){0};
    pending->first_free = (uint32_t)pending->slots.count;
    pending->slots.items[pending->slots.count++] = (struct link_slot){.id = pending->first_free};
    return true;
}

uint32_t link_pending_add(struct link_pending *pending, link_callback *callback, void *data)
{
    if (!pending->first_free && !add_free_slot(pending))
        return 0;
    struct link_slot *slots = pending->slots.items;
    const uint32_t index = pending->first_free;
    pending->first_free = slots[index].newer;
    slots[index] = (struct link_slot){.callback = callback,
                                      .data = data,
                                      .id = slots[index].id + (1U << INDEX_BITS),
                                      .older = slots[0].older};
    slots[slots[0].older].newer = index;
    slots[0].older = index;
    pending->count++;
    return slots[index].id;
}

void link_pending_remove(struct link_pending *pending, struct link_slot *slot)
{
    pending->slots.items[slot->older].newer = slot->newer;
    pending->slots.items[slot->newer].older = slot->older;
    *slot = (struct link_slot){.id = slot->id, .newer = pending->first_free};
    pending->first_free = slot->id & INDEX_MASK;
    pending->count--;
}

struct link_slot *link_pending_find(const struct link_pending *pending, uint32_t id)
{
    if ((id & INDEX_MASK) >= pending->slots.count)
        return NULL;
    struct link_slot *slot = &pending->slots.items[id & INDEX_MASK];
    return slot->callback && slot->id == id ? slot : NULL;
}

struct link_slot *link_pending_oldest(const struct link_pending *pending)
{
    return pending->count ? &pending->slots.items[pending->slots.items[0].newer] : NULL;
}
