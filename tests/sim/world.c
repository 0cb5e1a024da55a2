#include "world.h"

#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/macros.h"

/* Neither clock starts at zero, which often stands for "never". */
#define FIRST_MOMENT (1000 * SECOND)

struct world world;

static bool is_earlier(const struct heap_node *left, const struct heap_node *right)
{
    const struct event *a = container_of(left, struct event, node);
    const struct event *b = container_of(right, struct event, node);
    return a->due != b->due ? a->due < b->due : a->order < b->order;
}

static struct heap queues[SIDES] = {{.before = is_earlier}, {.before = is_earlier}};
static uint64_t scheduled;

void world_begin(uint64_t seed, bool verbose)
{
    for (size_t side = 0; side < SIDES; side++)
        while (heap_pop(&queues[side])) {
        }
    arena_reset(&world.arena);
    world = (struct world){.seed = seed,
                           .random = hash_bytes(&seed, sizeof seed, 0),
                           .now = FIRST_MOMENT,
                           .verbose = verbose,
                           .arena = world.arena};
    world.commit_time = pick_time(200 * MICROSECOND, 400 * MILLISECOND);
    world.pool_time = pick_time(5 * MICROSECOND, 20 * MILLISECOND);
    world.runner_time = pick_time(100 * MICROSECOND, 100 * MILLISECOND);
    world.network_time = pick_time(100 * MICROSECOND, 100 * MILLISECOND);
}

void event_schedule(struct event *event, enum side side, uint64_t delay,
                    void (*fire)(struct event *event))
{
    event_cancel(event);
    *event =
        (struct event){.side = side, .due = world.now + delay, .order = scheduled++, .fire = fire};
    mem_check(heap_push(&queues[side], &event->node));
}

void event_cancel(struct event *event)
{
    heap_remove(&queues[event->side], &event->node);
}

bool event_is_pending(const struct event *event)
{
    return heap_holds(&event->node);
}

static bool fire_next(enum side side, bool on_time)
{
    struct heap_node *node = heap_pop(&queues[side]);
    if (!node)
        return false;
    struct event *event = container_of(node, struct event, node);
    world.now = on_time ? MAX(world.now + 1, event->due) : world.now + 1;
    world.steps++;
    event->fire(event);
    return true;
}

bool world_step(void)
{
    const struct heap_node *outside = heap_top(&queues[OUTSIDE]);
    const struct heap_node *inside = heap_top(&queues[IN_DAEMON]);
    return fire_next(inside && (!outside || is_earlier(inside, outside)) ? IN_DAEMON : OUTSIDE,
                     true);
}

bool world_step_daemon(void)
{
    return fire_next(IN_DAEMON, false);
}

uint32_t pick(uint32_t bound)
{
    return random_below(&world.random, bound);
}

bool one_in(uint32_t count)
{
    return pick(count) == 0;
}

uint64_t pick_time(uint64_t least, uint64_t most)
{
    const uint32_t doublings = 64 - (uint32_t)__builtin_clzll(MAX(most / least, 1));
    const uint64_t floor = least << pick(doublings);
    const uint64_t time = floor + random_next(&world.random) % floor;
    return MIN(time, MAX(least, most));
}

char *world_copy(const void *data, size_t size)
{
    return mem_must(arena_copy(&world.arena, data ? data : "", size));
}

void world_print(const char *format, ...)
{
    va_list list;
    va_start(list, format);
    printf("%12.6f  ", (double)(world.now - FIRST_MOMENT) / SECOND);
    vprintf(format, list);
    putchar('\n');
    va_end(list);
}

void violation(const char *format, ...)
{
    va_list list;
    va_start(list, format);
    printf("seed %" PRIu64 ": ", world.seed);
    vprintf(format, list);
    putchar('\n');
    va_end(list);
    (void)fflush(stdout);
    _exit(EXIT_FAILURE);
}
