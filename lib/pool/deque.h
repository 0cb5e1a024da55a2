/* A work-stealing deque (Chase and Lev, SPAA 2005, with the memory orders of
 * Le et al., PPoPP 2013). Sequentially consistent accesses stand in for the paper's fences, which
 * costs the same and lets ThreadSanitizer follow.
 *
 * One thread, the owner, pushes and pops at the bottom; any thread steals from the top. Whatever
 * the owner wrote before a push is visible to the thread that gets the item. */
#ifndef TASKLOOM_POOL_DEQUE_H
#define TASKLOOM_POOL_DEQUE_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "pool/item.h"
#include "pool/tuning.h"

/* A thief may read a slot while it is being reused, and then loses its race for `top`. */
struct deque_slot {
    _Atomic(void *) subject;
    _Atomic uint64_t word;
};

struct deque_ring {
    int64_t mask;
    struct deque_ring *outgrown; /* kept, as a thief may still be reading it */
    struct deque_slot items[];
};

struct deque {
    alignas(POOL_LINE) _Atomic int64_t top;    /* thieves write */
    alignas(POOL_LINE) _Atomic int64_t bottom; /* the owner writes this and the rest */
    _Atomic(struct deque_ring *) ring;
    _Atomic(void *) label; /* what the items belong to; changes only while the deque is empty */
    int64_t limit;         /* pushes below this index are known to fit */
};

static inline struct pool_item deque_read(const struct deque_ring *ring, int64_t index)
{
    const struct deque_slot *slot = &ring->items[index & ring->mask];
    return (struct pool_item){atomic_load_explicit(&slot->subject, memory_order_relaxed),
                              atomic_load_explicit(&slot->word, memory_order_relaxed)};
}

static inline void deque_write(struct deque_ring *ring, int64_t index, struct pool_item item)
{
    struct deque_slot *slot = &ring->items[index & ring->mask];
    atomic_store_explicit(&slot->subject, item.subject, memory_order_relaxed);
    atomic_store_explicit(&slot->word, item.word, memory_order_relaxed);
}

void deque_init(struct deque *deque);
void deque_fini(struct deque *deque);

/* The slow half of deque_push. */
void deque_make_room(struct deque *deque);

/* Owner, while the deque is empty: gives the pages of grown rings back to the system. */
void deque_trim(struct deque *deque);

/* Any thread. Exact for the owner when it says 0; otherwise a snapshot. */
static inline int64_t deque_size(const struct deque *deque)
{
    int64_t top = atomic_load(&deque->top);
    int64_t size = atomic_load(&deque->bottom) - top;
    return size > 0 ? size : 0;
}

static inline void deque_push(struct deque *deque, struct pool_item item)
{
    int64_t bottom = atomic_load_explicit(&deque->bottom, memory_order_relaxed);
    if (__builtin_expect(bottom >= deque->limit, 0))
        deque_make_room(deque);
    struct deque_ring *ring = atomic_load_explicit(&deque->ring, memory_order_relaxed);
    deque_write(ring, bottom, item);
    atomic_store_explicit(&deque->bottom, bottom + 1, memory_order_release);
}

/* Owner: orders earlier pushes before the caller's later sequentially consistent loads. */
static inline void deque_publish(struct deque *deque)
{
    atomic_store(&deque->bottom, atomic_load_explicit(&deque->bottom, memory_order_relaxed));
}

/* Owner: takes the newest item. */
static inline bool deque_pop(struct deque *deque, struct pool_item *item)
{
    int64_t last = atomic_load_explicit(&deque->bottom, memory_order_relaxed) - 1;
    if (atomic_load_explicit(&deque->top, memory_order_relaxed) > last)
        return false; /* top only grows, so a stale value cannot hide an item */
    atomic_store(&deque->bottom, last);
    int64_t top = atomic_load(&deque->top);
    struct deque_ring *ring = atomic_load_explicit(&deque->ring, memory_order_relaxed);
    *item = deque_read(ring, last);
    if (top < last)
        return true;
    bool won = top == last && atomic_compare_exchange_strong(&deque->top, &top, top + 1);
    atomic_store_explicit(&deque->bottom, last + 1, memory_order_release);
    return won;
}

/* Any thread: takes the oldest item, with the label that the deque had while it held that item.
 * False only if the deque was seen empty. */
static inline bool deque_steal(struct deque *deque, struct pool_item *item, void **label)
{
    int64_t top = atomic_load(&deque->top);
    while (top < atomic_load(&deque->bottom)) {
        struct deque_ring *ring = atomic_load_explicit(&deque->ring, memory_order_acquire);
        *item = deque_read(ring, top);
        *label = atomic_load_explicit(&deque->label, memory_order_relaxed);
        if (atomic_compare_exchange_strong(&deque->top, &top, top + 1))
            return true;
    }
    return false;
}

#endif
