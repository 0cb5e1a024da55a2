/* A host's start and its main loop. */
#include "workers/inside.h"

#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "kernels/variants.h"
#include "pool/pool.h"
#include "proto/polling.h"
#include "value/memfd.h"
#include "workers/hosts.h"
#include "workers/support.h"

/* How long a kernel may take to notice a cancel or its timeout, and how often that is checked. */
#define STOP_GRACE SECOND
#define WATCH_INTERVAL (100 * MILLISECOND)
/* A stream is this many runs, each ending within this long of the last. */
#define STREAM_RUNS 8
#define STREAM_GAP (20 * MILLISECOND)

_Noreturn void inside_leave(const char *why)
{
    if (why)
        log_error("%s", why);
    _exit(why ? 1 : 0);
}

void inside_send(struct inside *inside, uint32_t run, unsigned verb, const void *message)
{
    struct error error;
    if (!parcel_send(&inside->out, &inside->stream, run, verb, message, &error))
        inside_leave(error.message);
}

static void wake(void *data)
{
    struct inside *inside = data;
    /* With rest(): of `woken` and `asleep`, at least one side sees the other's. */
    inside->woken = true;
    if (inside->asleep)
        (void)eventfd_write(inside->wake, 1);
}

static struct memory_grant borrow(void *data, uint64_t bytes)
{
    struct borrowing *borrowing = &((struct inside *)data)->borrowing;
    pthread_mutex_lock(&borrowing->lock);
    borrowing->asking = true;
    borrowing->wanted = bytes;
    wake(data);
    while (borrowing->asking)
        pthread_cond_wait(&borrowing->granted, &borrowing->lock);
    const struct memory_grant grant = borrowing->grant;
    pthread_mutex_unlock(&borrowing->lock);
    return grant;
}

static void pass_on_borrowing(struct inside *inside)
{
    struct borrowing *borrowing = &inside->borrowing;
    Host__Number message = HOST__NUMBER__INIT;
    pthread_mutex_lock(&borrowing->lock);
    message.number = borrowing->wanted;
    if (borrowing->asking && !borrowing->sent)
        inside_send(inside, 0, HOST__EVENT__EVENT_BORROW, &message);
    borrowing->sent = borrowing->asking;
    pthread_mutex_unlock(&borrowing->lock);
}

static void take_grant(struct borrowing *borrowing, const Host__Grant *grant)
{
    pthread_mutex_lock(&borrowing->lock);
    borrowing->grant = (struct memory_grant){grant->bytes, grant->hopeful};
    borrowing->asking = borrowing->sent = false;
    pthread_cond_signal(&borrowing->granted);
    pthread_mutex_unlock(&borrowing->lock);
}

static bool load_plugins(struct inside *inside, const Host__Load *load, const int *fds,
                         struct error *error)
{
    struct registry *installed =
        support_create_registry(*load->plugin_folder ? load->plugin_folder : NULL, error);
    if (!installed)
        return false;
    inside->registry = registry_create_child(installed, NULL);
    registry_destroy(installed);
    for (size_t i = 0; i < load->n_paths; i++) {
        /* It stays open: the loader knows a library by its path, and debuggers read it there. */
        char path[32];
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", dup(fds[i]));
        if (!registry_load(inside->registry, path, error))
            return error_prefix(error, "plugins: can't load %s", load->paths[i]);
    }
    return true;
}

static bool start_engine(struct inside *inside, const Host__Load *load, struct error *error)
{
    const struct pool_options pool_options = {.topology = topology_create(NULL, error),
                                              .workers = load->workers,
                                              .bind = "none",
                                              .spin_ns = load->spin};
    struct pool *pool = pool_options.topology ? pool_create(&pool_options, error) : NULL;
    const struct memory_options memory_options = {
        .limits = {.budget = load->budget, .value_size = load->max_value},
        .spill_folder = load->spill_folder,
        .busy = support_pool_is_busy,
        .workers = pool,
        .borrow = borrow,
        .context = inside};
    const struct engine_options options = {.pool = pool,
                                           .wake = wake,
                                           .data = inside,
                                           .max_depth = load->max_depth,
                                           .max_tasks = load->max_tasks,
                                           .memory =
                                               pool ? memory_create(&memory_options, error) : NULL,
                                           .variants = variant_cache_create(load->build_cache),
                                           .watch = inside->watch};
    inside->spin = load->spin;
    inside->pool = pool;
    inside->bind = mem_text(load->bind);
    inside->engine = options.memory ? engine_create(&options, error) : NULL;
    return inside->engine != NULL;
}

struct catalogue {
    struct parcel *parcel;
    VEC(Host__Kernel *) kernels;
};

static void describe_kernel(void *data, const struct kernel *kernel)
{
    struct catalogue *catalogue = data;
    Host__Kernel *message = mem_must(arena_new(&catalogue->parcel->arena, Host__Kernel));
    host__kernel__init(message);
    message->name = parcel_text(kernel->definition.name);
    message->min_inputs = kernel->definition.min_inputs;
    message->max_inputs = kernel->definition.max_inputs;
    message->outputs = kernel->definition.outputs;
    message->flags = kernel->definition.flags;
    mem_check(vec_push(&catalogue->kernels, message));
}

static void take_load(struct inside *inside, const Host__Load *load)
{
    const int *fds = inside->in.enclosures.fds;
    struct catalogue catalogue = {.parcel = &inside->out};
    Host__Loaded loaded = HOST__LOADED__INIT;
    struct error error;
    crash_notes_start(dup(fds[1]), inside->watch);
    if (dup2(fds[0], STDOUT_FILENO) < 0 || dup2(fds[0], STDERR_FILENO) < 0)
        inside_leave("can't take the log");
    setlinebuf(stdout);
    if (load_plugins(inside, load, fds + 2, &error) && start_engine(inside, load, &error))
        registry_each(inside->registry, describe_kernel, &catalogue);
    else
        loaded.error = error.message;
    loaded.kernels = catalogue.kernels.items;
    loaded.n_kernels = catalogue.kernels.count;
    inside_send(inside, 0, HOST__EVENT__EVENT_LOADED, &loaded);
    vec_fini(&catalogue.kernels);
}

static void take_plan(struct inside *inside, struct plan **slot, int fd)
{
    static const struct program_limits checked_already = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
    const struct plan_options options = {.registry = inside->registry, .limits = &checked_already};
    struct error *error = &inside->plan_error;
    struct program program = {0};
    struct memfd packed = {.fd = -1};
    struct stat status = {0};
    plan_release(*slot);
    *slot = NULL;
    (void)fstat(fd, &status);
    if (memfd_attach(&packed, fd, (size_t)status.st_size, error) &&
        program_unpack(&program, (struct span){packed.data, packed.size}, error))
        *slot = plan_compile(&program, &options, error);
    memfd_fini(&packed);
    program_fini(&program);
}

static const ProtobufCMessageDescriptor *type_of(unsigned verb)
{
    switch (verb) {
    case HOST__ORDER__ORDER_LOAD:
        return &host__load__descriptor;
    case HOST__ORDER__ORDER_GRANT:
        return &host__grant__descriptor;
    case HOST__ORDER__ORDER_START:
        return &host__start__descriptor;
    case HOST__ORDER__ORDER_COMPLETE:
        return &host__result__descriptor;
    case HOST__ORDER__ORDER_QUERY:
        return &host__query__descriptor;
    default:
        return &host__number__descriptor;
    }
}

static void obey(struct inside *inside, struct frame frame, const void *message)
{
    if (frame.verb == HOST__ORDER__ORDER_LOAD) {
        take_load(inside, message);
    } else if (!inside->engine) {
        return; /* the daemon has been told why, and ends this host */
    } else if (frame.verb == HOST__ORDER__ORDER_PLAN) {
        take_plan(inside, &inside->plans[((const Host__Number *)message)->number],
                  inside->in.enclosures.fds[0]);
    } else if (frame.verb == HOST__ORDER__ORDER_GRANT) {
        take_grant(&inside->borrowing, message);
    } else if (frame.verb == HOST__ORDER__ORDER_START) {
        guest_start(inside, frame.id, message);
    } else {
        struct guest *guest = map_get(&inside->runs, MAP_ID(frame.id));
        if (guest)
            guest_obey(guest, frame.verb, message);
    }
}

/* Whether anything came, from the daemon or the engine. */
static bool serve(struct inside *inside)
{
    const enum stream_result read = stream_read(&inside->stream);
    if (read == STREAM_CLOSED)
        inside_leave(NULL);
    struct frame frame;
    void *order = NULL;
    enum parcel_status status;
    while ((status = parcel_receive(&inside->in, &inside->stream, type_of, &frame, &order)) ==
           PARCEL_WHOLE) {
        obey(inside, frame, order);
        parcel_reset(&inside->in);
    }
    if (status == PARCEL_BROKEN)
        inside_leave("can't read the daemon's message");

    const bool woken = inside->woken && atomic_exchange(&inside->woken, false);
    if (woken) {
        pass_on_borrowing(inside);
        for (struct message message; engine_next(inside->engine, &message);)
            guest_report(message.data, &message);
    }
    if (stream_write(&inside->stream) == STREAM_CLOSED)
        inside_leave(NULL);
    return woken || read == STREAM_PROGRESS;
}

/*
 * Hosts know nothing of each other, so the system must be free to spread their long kernels. But it
 * often wakes two free workers on one core, and a run of under a millisecond is over before it
 * moves either. So they are pinned for as long as a stream of short runs lasts.
 */
static void settle_workers(struct inside *inside, uint64_t now)
{
    const bool ended = inside->streak != inside->streak_seen;
    if (now - inside->ended_at >= STREAM_GAP)
        inside->streak = ended;
    if (ended)
        inside->ended_at = now;
    inside->streak_seen = inside->streak;
    const bool pinned = inside->streak >= STREAM_RUNS;
    if (pinned != inside->pinned)
        (void)pool_set_bind(inside->pool, pinned ? inside->bind : "none", &(struct error){0});
    inside->pinned = pinned;
}

static int rest_milliseconds(const struct inside *inside)
{
    if (inside->pinned)
        return STREAM_GAP / MILLISECOND;
    return inside->running ? (int)(WATCH_INTERVAL / MILLISECOND) : -1;
}

static void rest(struct inside *inside)
{
    struct pollfd fds[] = {
        {inside->stream.fd, stream_unwritten(&inside->stream) ? POLLIN | POLLOUT : POLLIN, 0},
        {inside->wake, POLLIN, 0}};
    inside->asleep = true;
    if (!inside->woken)
        (void)poll(fds, COUNT_OF(fds), rest_milliseconds(inside));
    inside->asleep = false;
    if (fds[1].revents)
        (void)eventfd_read(inside->wake, &(eventfd_t){0});
}

int host_main(int socket)
{
    struct inside inside = {.stream.fd = socket,
                            .wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .watch = watch_create(),
                            .borrowing = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}};
    if (inside.wake < 0)
        return 1;
    io_raise_descriptor_limit(); /* each shared value keeps one */

    struct polling polling = {0};
    for (uint64_t watched_at = 0;;) {
        bool busy = serve(&inside);
        const uint64_t now = clock_now();
        settle_workers(&inside, now);
        if (now - watched_at >= WATCH_INTERVAL) {
            if (watch_find_stuck(inside.watch, STOP_GRACE))
                inside_leave("a kernel did not stop");
            watched_at = now;
        }
        /* While kernels run, the cores are theirs. */
        if (busy && !inside.running && polling_begin(&polling, now, inside.spin)) {
            while (!(busy = serve(&inside)) && polling_continue(&polling))
                continue;
            if (busy)
                polling_paid(&polling);
        }
        if (!busy || inside.running)
            rest(&inside);
    }
}
