/* Which hosts there are: starting, choosing and retiring them. */
#include "workers/outside.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "config/config.h"
#include "graph/plugins.h"
#include "runner/host.h"
#include "value/memfd.h"

enum {
    LOAD_MILLISECONDS = 30000, /* plugins' constructors get this long */
    IDLE_MILLISECONDS = 60000,
    HOSTS_A_USER = 32, /* past this, an idle one goes, or else jobs share */
    MAX_NOTES = 1024,
};

struct load_waiter {
    struct list link;
    hosts_loaded_fn *loaded;
    void *data;
};

/* Messages are delivered from here, so that no call of engine.h ever calls back. */
static void on_turn(uv_prepare_t *turn)
{
    struct hosts *hosts = turn->data;
    bool again = false;
    list_each (&hosts->hosts, host, struct host, link)
        host_attend(host); /* a question may have left frames behind its answer */
    hosts_deliver(hosts);
    list_each (&hosts->hosts, host, struct host, link) {
        host_flush(host);
        struct frame frame;
        again |= !host->verdict && stream_header(&host->stream, &frame) &&
                 stream_body(&host->stream, frame);
    }
    if (again)
        hosts_schedule(hosts);
}

static void on_nudge(uv_idle_t *nudge)
{
    (void)uv_idle_stop(nudge);
}

void hosts_schedule(struct hosts *hosts)
{
    (void)uv_prepare_start(&hosts->turn, on_turn);
    (void)uv_idle_start(&hosts->nudge, on_nudge);
}

void hosts_deliver(struct hosts *hosts)
{
    while (!hosts->stopped && !list_empty(&hosts->notices)) {
        const struct notice notice = *list_pop_front(&hosts->notices, struct notice, link);
        if (notice.call)
            notice.call(notice.message.data);
        else
            hosts->options.deliver(&notice.message);
    }
}

struct hosts *hosts_create(const struct hosts_options *options)
{
    struct hosts *hosts = mem_new(struct hosts);
    hosts->options = *options;
    (void)uv_prepare_init(options->loop, &hosts->turn);
    (void)uv_idle_init(options->loop, &hosts->nudge);
    hosts->turn.data = hosts->nudge.data = hosts;
    return hosts;
}

static void tell_waiters(struct host *host, const struct error *error)
{
    for (struct load_waiter *waiter;
         (waiter = list_pop_front(&host->loading, struct load_waiter, link));) {
        waiter->loaded(waiter->data, error ? NULL : host->registry, error);
        free(waiter);
    }
}

static void remove_host(struct host *host, enum error_code code, const char *why)
{
    struct error error;
    error_format(&error, code, "%s", why);
    list_remove(&host->link);
    tell_waiters(host, &error);
    for (size_t i = 0; i < HOST_PLAN_SLOTS; i++)
        plan_release(host->plans[i]);
    memory_account_close(host->loan);
    registry_destroy(host->registry);
    map_fini(&host->runs);
    io_close(&host->notes);
    host_link_close(host);
}

static void on_closed(uv_handle_t *handle)
{
    struct hosts *hosts = handle->data;
    if (++hosts->closed_handles == 2)
        free(hosts);
}

void hosts_stop(struct hosts *hosts)
{
    if (!hosts)
        return;
    hosts->stopped = true;
    list_each (&hosts->hosts, host, struct host, link) {
        host_condemn(host, "");
        host->process = NULL;
    }
}

void hosts_close(struct hosts *hosts)
{
    if (!hosts)
        return;
    list_each (&hosts->runs, run, struct remote_run, link)
        remote_free(run);
    list_each (&hosts->hosts, host, struct host, link)
        remove_host(host, ERROR_UNAVAILABLE, "the daemon is stopping");
    map_fini(&hosts->barred);
    parcel_fini(&hosts->in);
    parcel_fini(&hosts->out);
    uv_close((uv_handle_t *)&hosts->turn, on_closed);
    uv_close((uv_handle_t *)&hosts->nudge, on_closed);
}

static char *describe_death(const struct host *host, int status, const char *refusal)
{
    struct crash_note note;
    if (refusal)
        return mem_printf("can't start a host for the plugins: %s", refusal);
    if (crash_note_read(host->notes, 0, &note))
        return mem_printf("the plugins' host died in the task %s: %s", note.task, note.message);
    if (host->verdict && *host->verdict)
        return mem_text(host->verdict);
    const char *when = host->registry ? "" : " while it loaded them";
    const char *signal = WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status)) : NULL;
    return signal
               ? mem_printf("the plugins' host was killed by SIG%s%s", signal, when)
               : mem_printf("the plugins' host exited with status %d%s", WEXITSTATUS(status), when);
}

static bool find_note(const struct host *host, uint64_t tag, struct crash_note *note)
{
    for (uint64_t i = 0; i < MAX_NOTES && crash_note_read(host->notes, i, note); i++) {
        if (note->tag == tag)
            return true;
    }
    return false;
}

static void on_ended(void *data, int status, const char *refusal)
{
    struct host *host = data;
    host->process = NULL;
    host_drain(host);
    host_condemn(host, "");
    char *why = describe_death(host, status, refusal);
    if (host->runs.count)
        log_warning("user %u: %s", host->set.owner, why);
    map_each (&host->runs, entry) {
        struct remote_run *run = entry->value;
        struct crash_note note;
        remote_lose_host(run, find_note(host, run->options.tag, &note) ? &note : NULL, why);
    }
    remove_host(host, refusal ? ERROR_DENIED : ERROR_INVALID, why);
    free(why);
}

static void on_timer(uv_timer_t *timer)
{
    struct host *host = timer->data;
    if (!host->registry)
        host_condemn(host, "plugins: they took more than 30 s to load");
    else if (!host->runs.count)
        host_condemn(host, "");
}

void host_note_use(struct host *host)
{
    if (host->registry && !host->runs.count)
        (void)uv_timer_start(&host->timer, on_timer, IDLE_MILLISECONDS, 0);
}

static bool send_load(struct host *host, const struct program *program, int log,
                      struct error *error)
{
    const struct hosts_options *options = &host->hosts->options;
    const struct config *config = options->config;
    const struct memory_limits limits = memory_limits(options->memory);
    struct enclosures *enclosures = &host->hosts->out.enclosures;
    struct plugin_file files[PROGRAM_MAX_PLUGINS];
    char *paths[PROGRAM_MAX_PLUGINS];
    Host__Load load = HOST__LOAD__INIT;
    enclosures->fds[enclosures->count++] = log;
    enclosures->fds[enclosures->count++] = fcntl(host->notes, F_DUPFD_CLOEXEC, 0);
    bool ready = program_plugins(program, files, &load.n_paths, error);
    for (size_t i = 0; ready && i < load.n_paths; i++) {
        const int fd = memfd_from_bytes(files[i].content.data, files[i].content.size, error);
        enclosures->fds[enclosures->count++] = fd;
        paths[i] = parcel_text(files[i].path);
        ready = fd >= 0;
    }
    load.paths = paths;
    load.plugin_folder = parcel_text(config->plugins);
    load.spill_folder = parcel_text(config->multi_user ? "/var/tmp" : config->state_dir);
    load.workers = options->workers;
    load.bind = parcel_text(config->bind);
    load.spin = config->spin;
    load.budget = limits.owner_budget ? MIN(limits.budget, limits.owner_budget) : limits.budget;
    load.max_value = config->max_value;
    load.max_tasks = config->max_tasks;
    load.max_depth = (uint32_t)config->max_depth;
    load.build_cache = config->build_cache;
    if (ready)
        host_send(host, 0, HOST__ORDER__ORDER_LOAD, &load);
    parcel_reset(&host->hosts->out);
    return ready;
}

static struct host *start_host(const struct plugin_set *set, const struct program *program,
                               struct error *error)
{
    struct hosts *hosts = set->hosts;
    struct host *host = mem_new(struct host);
    int socket = -1, log[2] = {-1, -1};
    *host = (struct host){
        .hosts = hosts, .set = *set, .notes = memfd_create("taskloom-crashes", MFD_CLOEXEC)};
    if (hosts->stopped)
        error_format(error, ERROR_UNAVAILABLE, "the daemon is stopping");
    else if (host->notes < 0 || pipe2(log, O_CLOEXEC) != 0)
        error_format_system(error, errno, "can't start a host for the plugins");
    else
        host->process =
            runners_start_host(hosts->options.runners, set->owner, &socket, on_ended, host, error);
    if (!host->process) {
        io_close(&host->notes);
        io_close(&log[0]);
        io_close(&log[1]);
        free(host);
        return NULL;
    }
    host->loan = memory_account_open(hosts->options.memory, set->owner);
    list_push_back(&hosts->hosts, &host->link);
    host_link_open(host, socket, log[0]);
    (void)uv_timer_start(&host->timer, on_timer, LOAD_MILLISECONDS, 0);
    if (send_load(host, program, log[1], error))
        return host;
    host_condemn(host, error->message);
    return NULL;
}

static bool serves(const struct host *host, const struct plugin_set *set)
{
    return !host->verdict && host->set.owner == set->owner &&
           digest_equal(host->set.files, set->files);
}

struct host *hosts_choose(const struct plugin_set *set, const struct program *program, bool for_job,
                          struct error *error)
{
    struct host *least_busy = NULL, *idle = NULL;
    size_t count = 0;
    list_each (&set->hosts->hosts, host, struct host, link) {
        if (host->set.owner != set->owner || host->verdict)
            continue;
        count++;
        if (serves(host, set) && !host->jobs && !(for_job && host->calls))
            return host;
        if (serves(host, set) && (!least_busy || host->jobs < least_busy->jobs))
            least_busy = host;
        if (!idle && host->registry && !host->runs.count)
            idle = host;
    }
    const struct map_entry *barred = map_find(&set->hosts->barred, MAP_ID(set->owner));
    if (barred && clock_now() < barred->number) {
        error_format(error, ERROR_STATE,
                     "a host of your plugins stopped answering; try again in half a minute");
        return NULL;
    }
    if (count >= HOSTS_A_USER && idle)
        host_condemn(idle, "");
    if (count < HOSTS_A_USER || idle)
        return start_host(set, program, error);
    if (!least_busy)
        error_format(error, ERROR_LIMIT, "you are using %d sets of plugins, which is the limit",
                     HOSTS_A_USER);
    return least_busy;
}

static int stand_in(struct tlk_call *call)
{
    return tlk_fail(call, "its plugin is not among those that the job was submitted with");
}

bool host_take_loaded(struct host *host, const Host__Loaded *loaded, struct error *error)
{
    if (host->registry || *loaded->error)
        return error_set(error, ERROR_INVALID, "%s", loaded->error);
    struct plugin_set *set = mem_copy(&host->set, sizeof *set);
    struct registry *registry = registry_create_child(host->hosts->options.registry, &set->remote);
    for (size_t i = 0; i < loaded->n_kernels; i++) {
        const Host__Kernel *kernel = loaded->kernels[i];
        const struct tlk_kernel definition = {.name = kernel->name,
                                              .run = stand_in,
                                              .min_inputs = kernel->min_inputs,
                                              .max_inputs = kernel->max_inputs,
                                              .outputs = kernel->outputs,
                                              .flags = kernel->flags};
        if (!registry_add(registry, &definition, error)) {
            registry_destroy(registry);
            return false;
        }
    }
    host->registry = registry;
    host_note_use(host);
    return true;
}

void host_announce(struct host *host)
{
    if (host->registry)
        tell_waiters(host, NULL);
}

void hosts_load(struct hosts *hosts, uid_t owner, const struct program *program,
                hosts_loaded_fn *loaded, void *data)
{
    struct plugin_set set = {.remote.create = remote_create, .hosts = hosts, .owner = owner};
    struct plugin_file files[PROGRAM_MAX_PLUGINS];
    struct error error;
    size_t count = 0;
    if (!program_plugins(program, files, &count, &error)) {
        loaded(data, NULL, &error);
        return;
    }
    for (size_t i = 0; i < count; i++)
        digest_add(&set.files, files[i].content.data, files[i].content.size);
    list_each (&hosts->hosts, host, struct host, link) {
        if (serves(host, &set) && host->registry) {
            loaded(data, host->registry, NULL);
            return;
        }
    }
    struct host *host = hosts_choose(&set, program, false, &error);
    if (!host) {
        loaded(data, NULL, &error);
        return;
    }
    struct load_waiter *waiter = mem_new(struct load_waiter);
    *waiter = (struct load_waiter){.loaded = loaded, .data = data};
    list_push_back(&host->loading, &waiter->link);
}
