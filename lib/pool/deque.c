#include "pool/deque.h"

#include "base/mem.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    FIRST_CAPACITY = 256
};

static struct deque_ring *ring_create(int64_t capacity, struct deque_ring *outgrown)
{
    struct deque_ring *ring =
        mem_must(calloc(1, sizeof(*ring) + (size_t)capacity * sizeof(ring->items[0])));
    ring->mask = capacity - 1;
    ring->outgrown = outgrown;
    return ring;
}

void deque_init(struct deque *deque)
{
    *deque = (struct deque){.ring = ring_create(FIRST_CAPACITY, NULL), .limit = FIRST_CAPACITY};
}

void deque_fini(struct deque *deque)
{
    struct deque_ring *ring = atomic_exchange(&deque->ring, NULL);
    while (ring) {
        struct deque_ring *outgrown = ring->outgrown;
        free(ring);
        ring = outgrown;
    }
}

void deque_make_room(struct deque *deque)
{
    struct deque_ring *ring = atomic_load_explicit(&deque->ring, memory_order_relaxed);
    int64_t bottom = atomic_load_explicit(&deque->bottom, memory_order_relaxed);
    /* Acquire: thieves have finished reading the slots below top, which are now reused. */
    int64_t top = atomic_load_explicit(&deque->top, memory_order_acquire);
    if (bottom - top > ring->mask) {
        struct deque_ring *grown = ring_create(4 * (ring->mask + 1), ring);
        for (int64_t i = top; i < bottom; i++)
            deque_write(grown, i, deque_read(ring, i));
        atomic_store_explicit(&deque->ring, grown, memory_order_release);
        ring = grown;
    }
    deque->limit = top + ring->mask + 1;
}

/* The rings stay mapped: a late thief reads a zero, and then loses its race for `top`. */
void deque_trim(struct deque *deque)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (struct deque_ring *ring = atomic_load(&deque->ring); ring; ring = ring->outgrown) {
        size_t size = (size_t)(ring->mask + 1) * sizeof(ring->items[0]);
        size_t skip = page - (uintptr_t)ring->items % page;
        if (size > skip + page)
            (void)madvise((char *)ring->items + skip, (size - skip) / page * page, MADV_DONTNEED);
    }
}
