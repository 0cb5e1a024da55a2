/* The simulated world: one clock, one queue of events and one source of chance, all started afresh
 * for each history. Everything runs on one thread, so a seed decides all that happens. */
#ifndef TASKLOOM_TESTS_SIM_WORLD_H
#define TASKLOOM_TESTS_SIM_WORLD_H

#include <inttypes.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/heap.h"
#include "base/mem.h"

/* While a daemon is being taken down, the world outside stands still. */
enum side {
    OUTSIDE,
    IN_DAEMON,
    SIDES
};

/* Embed one, zeroed, in whatever has something to do later. */
struct event {
    struct heap_node node;
    enum side side;
    uint64_t due;
    uint64_t order; /* among those that are due together */
    void (*fire)(struct event *event);
};

enum daemon_life {
    LIFE_DOWN,
    LIFE_UP,
    LIFE_STOPPING, /* in order: what it writes and sends still counts */
    LIFE_CRASHED,  /* its memory is being freed, and nothing that it does reaches the outside */
};

struct world {
    uint64_t seed;
    uint64_t random;
    uint64_t now;
    uint64_t steps; /* events so far */
    bool verbose;
    struct arena arena; /* lasts for the history */

    enum daemon_life life;
    uint64_t daemon_began;
    uint64_t short_until; /* no process can be started before then */
    bool seen_outside;    /* the latest event started or stopped an effect */
    uint32_t boots;
    uint32_t worker_deaths; /* other than with their daemon */
    /* The longest that each of these takes in this history. */
    uint64_t commit_time, pool_time, runner_time, network_time;
};

extern struct world world;

void world_begin(uint64_t seed, bool verbose);

/* Moves the event if it is pending already. */
void event_schedule(struct event *event, enum side side, uint64_t delay,
                    void (*fire)(struct event *event));
void event_cancel(struct event *event);
bool event_is_pending(const struct event *event);

/* Each fires the next event, or gives false if there is none. The second keeps to the daemon's,
 * and doesn't wait for their time. */
bool world_step(void);
bool world_step_daemon(void);

uint32_t pick(uint32_t bound);
bool one_in(uint32_t count);
/* Between the two, with each order of magnitude about as likely as any other. */
uint64_t pick_time(uint64_t least, uint64_t most);

#define world_new(type) ((type *)mem_must(arena_new(&world.arena, type)))
char *world_copy(const void *data, size_t size);

void world_print(const char *format, ...) PRINTF_LIKE(1, 2);
/* Adds a line to the history that a replay prints. */
#define trace(...) (world.verbose ? world_print(__VA_ARGS__) : (void)0)

/* Reports a broken promise, and ends the process. */
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1, 2);
#define require(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))

#endif
