/* The store's queue, with the rules of store/store.h. A batch of writes reaches the disk whole,
 * some time after it was handed over, and its callbacks run later still. A crash can come between
 * any two of those moments. */
#include "virtual/loop.h"
#include "virtual/operation.h"
#include "world.h"

#define LAZY_TIME (100 * MILLISECOND)
#define RECOVERY_TIME (250 * MILLISECOND)

struct store {
    struct list gathered, queued, batch, held, finished;
    struct event hand_over, commit, news;
    bool urgent;   /* some of `gathered` is not lazy */
    bool troubled; /* as the store's thread knows it */
    bool told;     /* and as the loop does */
};

struct virtual_disk disk;

static struct store *open_store;
static const struct error no_room = {ERROR_IO, "the disk is full"};
static const struct error closed = {ERROR_UNAVAILABLE, "the daemon is stopping"};

static void move_all(struct list *to, struct list *from)
{
    struct virtual_operation *operation;
    while ((operation = list_pop_front(from, struct virtual_operation, link)))
        list_push_back(to, &operation->link);
}

static void apply_all(struct store *store, struct list *operations)
{
    list_each (operations, operation, struct virtual_operation, link)
        if (operation->apply)
            operation->apply(operation);
    move_all(&store->finished, operations);
}

static void sort_write(struct store *store, struct virtual_operation *write, struct list *passing)
{
    const bool stuck = disk.health == DISK_FULL && !write->passes;
    if (store->troubled &&
        (write->mode == STORE_REFUSABLE || (write->mode == STORE_FREEING && stuck))) {
        write->failure = &no_room;
        list_push_back(&store->finished, &write->link);
    } else {
        list_push_back(store->troubled && write->passes ? passing : &store->held, &write->link);
    }
}

static void process_batch(struct store *store)
{
    struct list reads = {0}, passing = {0};
    struct virtual_operation *operation;
    store->troubled &= disk.health != DISK_WELL;
    while ((operation = list_pop_front(&store->batch, struct virtual_operation, link))) {
        if (operation->reads) {
            list_push_back(&reads, &operation->link);
        } else {
            store->troubled = disk.health != DISK_WELL;
            sort_write(store, operation, &passing);
        }
    }
    apply_all(store, &passing);
    if (disk.health != DISK_FULL)
        apply_all(store, &store->held);
    apply_all(store, &reads);
}

static void finish_all(struct list *operations, const struct error *otherwise)
{
    struct virtual_operation *operation;
    while ((operation = list_pop_front(operations, struct virtual_operation, link))) {
        const struct error *error = operation->failure ? operation->failure : otherwise;
        if (operation->finish)
            operation->finish(operation, error);
        else if (operation->done)
            operation->done(operation->data, error);
    }
}

static void on_news(struct event *event)
{
    struct store *store = container_of(event, struct store, news);
    struct list finished = {0};
    move_all(&finished, &store->finished);
    store->told = store->troubled;
    finish_all(&finished, NULL);
}

static void on_commit(struct event *event);

static void begin_commit(struct store *store)
{
    if (event_is_pending(&store->commit) || list_empty(&store->queued))
        return;
    move_all(&store->batch, &store->queued);
    event_schedule(&store->commit, IN_DAEMON, pick_time(100 * MICROSECOND, world.commit_time),
                   on_commit);
}

static void on_commit(struct event *event)
{
    struct store *store = container_of(event, struct store, commit);
    process_batch(store);
    if (!event_is_pending(&store->news))
        event_schedule(&store->news, IN_DAEMON, loop_turn_time(), on_news);
    begin_commit(store);
}

static void on_hand_over(struct event *event)
{
    struct store *store = container_of(event, struct store, hand_over);
    store->urgent = false;
    move_all(&store->queued, &store->gathered);
    begin_commit(store);
}

void operation_submit(struct store *store, struct virtual_operation *operation)
{
    operation->submitted = world.now;
    list_push_back(&store->gathered, &operation->link);
    const bool urgent = operation->mode != STORE_LAZY;
    if (urgent ? !store->urgent : !event_is_pending(&store->hand_over))
        event_schedule(&store->hand_over, IN_DAEMON, urgent ? loop_turn_time() : LAZY_TIME,
                       on_hand_over);
    store->urgent |= urgent;
}

void disk_set_health(enum disk_health health)
{
    static const char *const names[] = {"well again", "nearly full", "full"};
    trace("the disk is %s", names[health]);
    disk.health = health;
    if (open_store && !event_is_pending(&open_store->commit))
        event_schedule(&open_store->commit, IN_DAEMON, pick_time(MILLISECOND, RECOVERY_TIME),
                       on_commit);
}

struct store *store_open(uv_loop_t *loop, const char *state_dir, struct error *error)
{
    (void)loop;
    (void)state_dir;
    (void)error;
    open_store = world_new(struct store);
    open_store->troubled = open_store->told = disk.health != DISK_WELL;
    return open_store;
}

void store_settle(struct store *store)
{
    do {
        move_all(&store->batch, &store->queued);
        move_all(&store->batch, &store->gathered);
        process_batch(store);
        on_news(&store->news);
    } while (!list_empty(&store->gathered));
}

void store_close(struct store *store)
{
    if (world.life != LIFE_CRASHED)
        store_settle(store);
    struct list *lost = &store->held;
    move_all(lost, &store->batch);
    move_all(lost, &store->queued);
    move_all(lost, &store->gathered);
    disk.written_until = world.now;
    list_each (lost, operation, struct virtual_operation, link)
        if (!operation->reads)
            disk.written_until = MIN(disk.written_until, operation->submitted);
    finish_all(&store->finished, NULL);
    finish_all(lost, &closed);
    finish_all(&store->gathered, &closed);
    event_cancel(&store->hand_over);
    event_cancel(&store->commit);
    event_cancel(&store->news);
    open_store = NULL;
}

const char *store_problem(const struct store *store)
{
    return store->told ? no_room.message : NULL;
}

void store_barrier(struct store *store, store_done_fn *done, void *data)
{
    struct virtual_operation *barrier = world_new(struct virtual_operation);
    *barrier = (struct virtual_operation){.mode = STORE_INSISTENT, .done = done, .data = data};
    operation_submit(store, barrier);
}

struct span operation_keep(struct span bytes)
{
    return (struct span){world_copy(bytes.data, bytes.size), bytes.size};
}

struct span operation_keep_pieces(const struct store_bytes *pieces, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    char *joined = mem_must(arena_alloc(&world.arena, size + 1));
    char *end = joined;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].size)
            end = mempcpy(end, pieces[i].data, pieces[i].size);
        if (pieces[i].release)
            pieces[i].release(pieces[i].owner);
    }
    return (struct span){joined, size};
}
