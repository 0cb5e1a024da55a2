/* The program of examples/align through a real daemon, beside the same one on Taskflow in process.
 */
#include "../../examples/align/graph.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/macros.h"
#include "base/mem.h"
#include "peers/taskflow_align.h"
#include "service/session.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>

#define PLUGINS TASKLOOM_BUILD_DIR "/lib/bench-align"

struct aligner {
    struct alignment input;
    int32_t expected;
    bool own_plugin; /* the graph brings it, as the example's does; otherwise it is installed */
    tl_client *client;
    tl_graph *graph;
    unsigned serial;
    __typeof__(bench_taskflow_align) *taskflow;
    uint32_t threads;
};

/* The whole table, a row at a time, with no tiles. */
static int32_t plain_score(const struct alignment *input)
{
    int32_t *line = mem_array(int32_t, input->size + 1);
    for (size_t j = 0; j <= input->size; j++)
        line[j] = GAP * (int32_t)j;
    for (size_t i = 0; i < input->size; i++) {
        int32_t diagonal = line[0];
        line[0] += GAP;
        for (size_t j = 1; j <= input->size; j++) {
            const int32_t paired =
                diagonal + (input->down[i] == input->across[j - 1] ? MATCH : MISMATCH);
            diagonal = line[j];
            line[j] = larger(paired, larger(line[j], line[j - 1]) + GAP);
        }
    }
    const int32_t score = line[input->size];
    free(line);
    return score;
}

/* Each graph gets a description of its own, so that none finds a cached plan. */
static tl_graph *build(struct aligner *aligner)
{
    const struct alignment *input = &aligner->input;
    char description[16];
    (void)snprintf(description, sizeof description, "%u", aligner->serial++);
    tl_graph_clear(aligner->graph);
    tl_set(aligner->graph, TL_GRAPH, "description", description);
    if (aligner->own_plugin)
        tl_set(aligner->graph, TL_GRAPH, "plugins", PLUGINS "/align.so");
    add_alignment(aligner->graph, tl_bytes(input->down, input->size),
                  tl_bytes(input->across, input->size));
    return aligner->graph;
}

static double checked(const struct aligner *aligner, int64_t score, double seconds)
{
    if (score != aligner->expected)
        bench_fail("the alignment scored %ld, not %d", (long)score, aligner->expected);
    return seconds * 1000;
}

static double on_taskloom(void *context)
{
    struct aligner *aligner = context;
    const uint64_t start = clock_now();
    tl_reply *reply =
        succeeded(aligner->input.again ? tl_call(aligner->client, "align", NULL)
                                       : tl_call_graph(aligner->client, build(aligner), NULL));
    const int64_t score = tl_output(reply, "score").as.i64;
    tl_release(reply);
    return checked(aligner, score, (double)(clock_now() - start) / SECOND);
}

static double on_taskflow(void *context)
{
    const struct aligner *aligner = context;
    int32_t score = 0;
    const double seconds = aligner->taskflow(&aligner->input, aligner->threads, &score);
    return checked(aligner, score, seconds);
}

static void compare(struct bench *bench, const char *name, struct aligner ours)
{
    struct session session = {0};
    const char *const flags[] = {"--log-level", "warning", ours.own_plugin ? NULL : "--plugins",
                                 (PLUGINS), NULL};
    bench_daemon_start(&session.daemon, flags);
    ours.client = session.client = session_connect(session.daemon.socket);
    ours.graph = tl_graph_create();
    if (ours.input.again)
        tl_release(succeeded(tl_register(ours.client, "align", build(&ours))));
    /* Taskflow too is timed on its second pass. */
    (void)on_taskloom(&ours);

    cpu_set_t cores;
    (void)sched_getaffinity(0, sizeof cores, &cores);
    struct aligner theirs = ours;
    theirs.threads = (uint32_t)CPU_COUNT(&cores);
    char peer[32];
    (void)snprintf(peer, sizeof peer, "Taskflow x%u", theirs.threads);
    const struct bench_contender contenders[] = {
        {"taskloom", on_taskloom, &ours}, {peer, theirs.taskflow ? on_taskflow : NULL, &theirs}};
    bench_compare(bench, &(struct bench_case){.name = name, .unit = "ms"}, contenders,
                  COUNT_OF(contenders));
    tl_graph_destroy(ours.graph);
    session_stop(&session);
}

static void align(struct bench *bench)
{
    static const char *const names[] = {"installed/first", "installed/again", "own-plugin/first",
                                        "own-plugin/again"};
    const size_t size = bench_size(bench, 10000, 10000, 200);
    char *letters = mem_must(calloc(2, size));
    uint64_t seed = 1;
    for (size_t i = 0; i < 2 * size; i++)
        letters[i] = "ACGT"[random_below(&seed, 4)];
    void *module = dlopen(TASKLOOM_BUILD_DIR "/lib/bench-taskflow-align.so", RTLD_NOW);
    struct aligner aligner = {.input = {letters, letters + size, size, false},
                              .taskflow = module ? dlsym(module, "bench_taskflow_align") : NULL};
    aligner.expected = plain_score(&aligner.input);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        aligner.input.again = i % 2;
        aligner.own_plugin = i / 2;
        if (bench_wants(bench, names[i]))
            compare(bench, names[i], aligner);
    }
    free(letters);
}

BENCH_SUITE("align", align)
