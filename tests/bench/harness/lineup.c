#include "harness/lineup.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "pool/topology.h"

#include <dlfcn.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MODULE(name) TASKLOOM_BUILD_DIR "/lib/bench-" name ".so"

static const struct {
    const char *name;
    const char *module; /* NULL for ours */
    uint32_t check_runs;
} entries[ENTRANT_COUNT] = {
    /* Enough runs for `auto` to have tried each dispatcher. */
    [ENTRANT_TASKLOOM] = {"Taskloom", NULL, 8},
    [ENTRANT_TASKLOOM_STEALING] = {"Taskloom", NULL, 2},
    [ENTRANT_TASKFLOW] = {"Taskflow", MODULE("taskflow"), 1},
    [ENTRANT_ONETBB] = {"oneTBB", MODULE("onetbb"), 1},
    [ENTRANT_OPENMP] = {"OpenMP", MODULE("openmp"), 1},
    [ENTRANT_TASKFLOW_SERIAL] = {"Taskflow", MODULE("taskflow"), 1},
    [ENTRANT_ONETBB_LIGHTWEIGHT] = {"oneTBB light", MODULE("onetbb-lightweight"), 1},
};

static bool is_missing(size_t id)
{
    return entries[id].module && access(entries[id].module, R_OK) != 0;
}

void lineup_note_missing(void)
{
    for (size_t id = 0; id < ENTRANT_TASKFLOW_SERIAL; id++)
        if (is_missing(id))
            bench_note("%s is missing; `./dev bench` builds the peers that are installed",
                       entries[id].name);
}

static struct topology *read_topology(void)
{
    struct error error;
    struct topology *topology = topology_create(NULL, &error);
    if (!topology)
        bench_fail("%s", error.message);
    return topology;
}

struct lineup *lineup_create(const struct bench *bench, const struct shape *shape)
{
    struct topology *topology = read_topology();
    struct lineup *lineup = mem_new(struct lineup);
    lineup->shape = shape;
    lineup->patience_ns = bench_size(bench, 20, 2, 60) * SECOND;
    for (size_t id = 0; id < ENTRANT_COUNT; id++) {
        struct entrant *entrant = &lineup->entrants[id];
        *entrant = (struct entrant){.lineup = lineup,
                                    .id = (enum entrant_id)id,
                                    .threads = id == ENTRANT_TASKFLOW_SERIAL ? 1 : topology->usable,
                                    .missing = is_missing(id)};
        (void)snprintf(entrant->name, sizeof(entrant->name), "%s x%u", entries[id].name,
                       entrant->threads);
    }
    topology_destroy(topology);
    return lineup;
}

static void dismiss(struct entrant *entrant)
{
    if (entrant->pid == 0)
        return;
    (void)kill(entrant->pid, SIGKILL);
    (void)waitpid(entrant->pid, NULL, 0);
    close(entrant->channel);
    entrant->pid = 0;
}

void lineup_destroy(struct lineup *lineup)
{
    for (size_t id = 0; id < ENTRANT_COUNT; id++)
        dismiss(&lineup->entrants[id]);
    free(lineup);
}

static const struct runtime *load_runtime(const char *module)
{
    if (!module)
        return &taskloom_runtime;
    setenv("OMP_WAIT_POLICY", "active", 1);
    void *handle = dlopen(module, RTLD_NOW);
    const struct runtime *runtime = handle ? dlsym(handle, "bench_runtime") : NULL;
    if (!runtime)
        bench_fail("%s", dlerror());
    return runtime;
}

static _Noreturn void serve_trials(const struct entrant *entrant, int channel)
{
    (void)prctl(PR_SET_DUMPABLE, entrant->id != ENTRANT_ONETBB_LIGHTWEIGHT);
    struct topology *topology = read_topology();
    int *cpus = mem_array(int, entrant->threads);
    for (uint32_t i = 0; i < entrant->threads; i++)
        cpus[i] = topology->cpus[i].id;
    struct runtime_options options = {entrant->threads, cpus,
                                      entrant->id == ENTRANT_TASKLOOM_STEALING};
    struct trial_track *track =
        track_create(load_runtime(entries[entrant->id].module), &options, entrant->lineup->shape);
    struct trial trial;
    while (io_read_all(channel, &trial, sizeof(trial)) == sizeof(trial)) {
        struct outcome outcome = track_measure(track, &trial);
        if (!io_write_all(channel, &outcome, sizeof(outcome)))
            break;
    }
    _exit(0);
}

static struct outcome exchange(struct entrant *entrant, const struct trial *trial)
{
    struct outcome outcome = {.run_ns = NAN, .peak_bytes = NAN};
    if (entrant->missing || entrant->gave_up)
        return outcome;
    const struct lineup *lineup = entrant->lineup;
    (void)kill(entrant->pid, SIGCONT);
    (void)send(entrant->channel, trial, sizeof(*trial), MSG_NOSIGNAL);
    int patience = entries[entrant->id].module ? (int)(lineup->patience_ns / MILLISECOND) : -1;
    if (poll(&(struct pollfd){.fd = entrant->channel, .events = POLLIN}, 1, patience) == 0) {
        bench_note("gave up on %s after %d s of %s", entrant->name, patience / 1000,
                   lineup->shape->name);
        entrant->gave_up = true;
        dismiss(entrant);
        return outcome;
    }
    if (io_read_all(entrant->channel, &outcome, sizeof(outcome)) != sizeof(outcome)) {
        int status = 0;
        (void)waitpid(entrant->pid, &status, 0);
        if (entrant->id != ENTRANT_ONETBB_LIGHTWEIGHT || WTERMSIG(status) != SIGSEGV)
            bench_fail("%s failed on %s", entrant->name, lineup->shape->name);
        close(entrant->channel);
        entrant->pid = 0;
        entrant->gave_up = true;
        return outcome;
    }
    (void)kill(entrant->pid, SIGSTOP);
    (void)waitpid(entrant->pid, NULL, WUNTRACED);
    return outcome;
}

static void start(struct entrant *entrant)
{
    if (entrant->pid != 0 || entrant->missing || entrant->gave_up)
        return;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        bench_fail("can't make a socket pair");
    entrant->pid = bench_fork();
    if (entrant->pid == 0)
        serve_trials(entrant, ends[1]);
    close(ends[1]);
    entrant->channel = ends[0];
    struct trial check = {.mode = TRIAL_CHECK, .check_runs = entries[entrant->id].check_runs};
    entrant->peak_bytes = exchange(entrant, &check).peak_bytes;
}

struct outcome entrant_measure(struct entrant *entrant, const struct trial *trial)
{
    start(entrant);
    return exchange(entrant, trial);
}

double entrant_time(void *context)
{
    struct entrant *entrant = context;
    return entrant_measure(entrant, &entrant->lineup->trial).run_ns / entrant->lineup->shape->count;
}

double entrant_memory(void *context)
{
    struct entrant *entrant = context;
    start(entrant);
    return entrant->peak_bytes / entrant->lineup->shape->count;
}

void lineup_compare(struct bench *bench, const struct bench_case *spec, struct lineup *lineup,
                    struct bench_contender ours, unsigned libraries, double (*sample)(void *))
{
    struct bench_contender contenders[ENTRANT_COUNT + 1] = {ours};
    size_t count = 1;
    for (size_t id = 0; id < ENTRANT_COUNT; id++)
        if (libraries >> id & 1)
            contenders[count++] = entrant_contender(&lineup->entrants[id], sample);
    bench_compare(bench, spec, contenders, count);
}
