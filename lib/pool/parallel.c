/* Parallel loops, after pthreadpool: a share of the range for each worker, eaten from the front by
 * its owner and from the back by thieves.
 *
 * A share is one cache line that says everything about its work, so a launch costs a helper one
 * line there and back. Shares last as long as the pool. A claim that succeeds keeps the loop open,
 * so the other fields are read only after one, and a late helper at worst joins a later loop. */
#include "pool/parallel.h"

#include "pool/futex.h"
#include "pool/internal.h"

/* A piece is this fraction of what is left in its share. */
enum {
    PIECE_DIVISOR = 4,
    POLLS_PER_CLOCK = 8
};

#define CALLER_SLEEPS (UINT32_C(1) << 31)
#define MAX_UNITS (CALLER_SLEEPS - 1)

struct share {
    alignas(POOL_LINE) _Atomic uint64_t range; /* in units: the next one, then the end */
    _Atomic uint32_t unfinished;               /* units, and CALLER_SLEEPS */
    uint32_t index;                            /* in its row */
    pool_loop_body *body;
    void *context;
    uint64_t unit; /* indices in a unit */
    uint64_t count;
    _Atomic int *status;
};

struct piece {
    uint32_t begin, end;
};

enum portion {
    FRONT,
    BACK,
    ALL
};

static uint64_t pack(struct piece piece)
{
    return (uint64_t)piece.begin << 32 | piece.end;
}

static struct piece unpack(uint64_t range)
{
    return (struct piece){(uint32_t)(range >> 32), (uint32_t)range};
}

bool parallel_has_work(const struct share *share)
{
    struct piece left = unpack(atomic_load(&share->range));
    return left.begin < left.end;
}

static bool claim(struct share *share, enum portion portion, struct piece *piece)
{
    uint64_t range = atomic_load_explicit(&share->range, memory_order_relaxed);
    for (;;) {
        struct piece left = unpack(range);
        if (left.begin >= left.end)
            return false;
        uint32_t size = left.end - left.begin;
        if (portion != ALL)
            size = (size + PIECE_DIVISOR - 1) / PIECE_DIVISOR;
        *piece = left;
        if (portion == BACK)
            left.end = piece->begin = left.end - size;
        else
            left.begin = piece->end = left.begin + size;
        if (atomic_compare_exchange_weak(&share->range, &range, pack(left)))
            return true;
    }
}

static void finish(struct share *share, struct piece piece)
{
    uint32_t size = piece.end - piece.begin;
    if (atomic_fetch_sub(&share->unfinished, size) - size == CALLER_SLEEPS)
        futex_wake(&share->unfinished);
}

static void abandon(struct share *row, uint32_t size)
{
    struct piece piece;
    for (uint32_t i = 0; i < size; i++)
        if (claim(&row[i], ALL, &piece))
            finish(&row[i], piece);
}

static void run_share(struct pool_thread *worker, struct share *share, enum portion portion)
{
    struct piece piece;
    while (claim(share, portion, &piece)) {
        uint64_t end;
        if (__builtin_mul_overflow(piece.end, share->unit, &end) || end > share->count)
            end = share->count;
        int status = share->body(share->context, &worker->view, piece.begin * share->unit, end);
        if (status != 0) {
            int none = 0;
            atomic_compare_exchange_strong(share->status, &none, status);
            abandon(share - share->index, worker->view.pool->size);
        }
        finish(share, piece);
    }
}

static void steal_shares(struct pool_thread *worker, struct share *row)
{
    for (uint32_t i = 0; i < worker->victim_count; i++)
        run_share(worker, &row[worker->victims[i]], BACK);
}

struct share *parallel_find(const struct pool_thread *owner, const struct pool_thread *worker)
{
    uint32_t size = worker->view.pool->size;
    uint32_t depth = atomic_load(&owner->open_loops);
    struct share *row = depth ? atomic_load(&owner->shares) : NULL;
    for (; depth > 0; depth--, row += size)
        for (uint32_t step = 0; step < size; step++) {
            struct share *share = &row[(worker->view.index + step) % size];
            if (parallel_has_work(share))
                return share;
        }
    return NULL;
}

void parallel_help(struct pool_thread *worker, struct share *share)
{
    struct share *own = worker->expected;
    if (share != own)
        own = worker->expected = share - share->index + worker->view.index;
    /* After its own share it returns to spinning, from where a sweep soon finds what is left of
     * the others. Reading them now would slow every short loop down. */
    run_share(worker, own, FRONT);
    if (share != own)
        steal_shares(worker, own - worker->view.index);
}

static struct share *open_row(struct pool_thread *worker)
{
    uint32_t size = worker->view.pool->size;
    struct share *shares = atomic_load_explicit(&worker->shares, memory_order_relaxed);
    if (!shares) {
        shares = pool_allocate((size_t)POOL_LOOP_DEPTH * size * sizeof(*shares));
        for (uint32_t i = 0; i < POOL_LOOP_DEPTH * size; i++)
            shares[i].index = i % size;
        atomic_store(&worker->shares, shares);
    }
    return shares + (size_t)worker->loop_depth++ * size;
}

static void deal(struct pool_thread *worker, struct share *row, const struct share *loop,
                 uint32_t units)
{
    uint32_t size = worker->view.pool->size;
    worker_refresh(worker);
    struct piece piece = {0, 0};
    for (uint32_t i = 0; i < size; i++) {
        struct share *share = &row[i];
        piece.begin = piece.end;
        piece.end = (uint32_t)pool_share_start(units, worker->weight_below[i + 1],
                                               worker->weight_below[size]);
        share->body = loop->body;
        share->context = loop->context;
        share->unit = loop->unit;
        share->count = loop->count;
        share->status = loop->status;
        atomic_store_explicit(&share->unfinished, piece.end - piece.begin, memory_order_relaxed);
        atomic_store_explicit(&share->range, pack(piece), memory_order_release);
    }
    atomic_store(&worker->open_loops, worker->loop_depth);
    park_notify(worker->view.pool);
}

static bool is_finished(const struct share *share)
{
    return (atomic_load_explicit(&share->unfinished, memory_order_acquire) & MAX_UNITS) == 0;
}

/* Spins until the row has finished, or until `deadline`. */
static bool await_row(const struct share *row, uint32_t size, uint64_t deadline)
{
    unsigned polls = 0;
    for (uint32_t i = 0; i < size; i++)
        while (!is_finished(&row[i])) {
            if (++polls % POLLS_PER_CLOCK == 0 && clock_now() >= deadline)
                return false;
            cpu_relax();
        }
    return true;
}

static void sleep_on_row(struct share *row, uint32_t size)
{
    for (uint32_t i = 0; i < size; i++)
        while (!is_finished(&row[i])) {
            uint32_t left = atomic_fetch_or(&row[i].unfinished, CALLER_SLEEPS) | CALLER_SLEEPS;
            if (left != CALLER_SLEEPS)
                futex_wait(&row[i].unfinished, left, 0);
        }
}

int pool_parallel_for(struct pool_worker *worker, uint64_t count, uint64_t grain,
                      pool_loop_body *body, void *context)
{
    uint64_t unit = grain ? grain : 1;
    if (count == 0)
        return 0;
    if (!worker || count <= unit || worker->pool->size == 1 ||
        worker_of(worker)->loop_depth == POOL_LOOP_DEPTH)
        return body(context, worker, 0, count);
    if (count / unit >= MAX_UNITS)
        unit *= count / unit / MAX_UNITS + 1;

    struct pool_thread *self = worker_of(worker);
    uint32_t size = worker->pool->size;
    _Atomic int status = 0;
    struct share loop = {
        .body = body, .context = context, .unit = unit, .count = count, .status = &status};
    struct share *row = open_row(self);
    deal(self, row, &loop, (uint32_t)((count - 1) / unit + 1));
    uint64_t start = clock_now();
    if (atomic_load(&status) != 0)
        abandon(row, size); /* the failure may have come before the last shares were dealt */
    if (!is_spare(self))    /* which has no share, and only steals */
        run_share(self, &row[worker->index], FRONT);
    if (!await_row(row, size, start + POOL_LOOP_PATIENCE_NS)) {
        steal_shares(self, row);
        if (!await_row(row, size, clock_now() + pool_spin(worker->pool)))
            sleep_on_row(row, size);
    }
    atomic_store_explicit(&self->open_loops, --self->loop_depth, memory_order_relaxed);
    return atomic_load_explicit(&status, memory_order_relaxed);
}
