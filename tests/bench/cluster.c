/* Short commands on a real Slurm cluster of two nodes, beside one batch job for each. The cluster
 * is tests/slurm's, on this machine: the benchmark never submits to one that it didn't start. */
#include "harness/bench.h"

#include <stdio.h>
#include <unistd.h>

#include "base/mem.h"

#define CASE_NAME "sbatch"

/* From an empty queue, so the wait for the allocation counts. */
static double sample_ours(void *context)
{
    const unsigned count = 2000;
    char *taskloom = bench_built("taskloom");
    char *range = mem_printf("i=1..%u", count);
    struct bench_daemon daemon = {0};
    bench_daemon_start(&daemon, (const char *[]){"--agent-listen", "127.0.0.1:0", NULL});
    mem_check(setenv("TASKLOOM_SERVER", daemon.socket, 1) == 0);
    bench_execute((const char *[]){taskloom, "queue", "add", "q", "--", "--nodes=2", NULL}, context,
                  NULL);
    const double seconds = bench_execute(
        (const char *[]){taskloom, "run", "--where", "q", "--each", range, "--", "/bin/true", NULL},
        context, NULL);
    bench_execute((const char *[]){taskloom, "queue", "remove", "q", NULL}, context, NULL);
    bench_stop(daemon.pid);
    free(range);
    free(taskloom);
    return count / seconds;
}

/* 2,000 would take many minutes, so the rate is that of a few dozen. */
static double sample_sbatch(void *context)
{
    const unsigned count = 40;
    char *script = mem_printf("set -e; for i in $(seq %u); do "
                              "sbatch --quiet --output=/dev/null --wrap /bin/true; done; "
                              "while [ -n \"$(squeue --noheader)\" ]; do sleep 0.05; done",
                              count);
    const double seconds = bench_execute((const char *[]){"sh", "-c", script, NULL}, context, NULL);
    free(script);
    return count / seconds;
}

static void run_again_beside_cluster(const struct bench_options *options)
{
    char *self = bench_built("taskloom-bench");
    char *line = mem_printf("/usr/bin/python3 -B \"$SOURCE/tests/slurm/cluster.py\" \"$SELF\" "
                            "cluster --case " CASE_NAME " %s %s %s",
                            options->effort == BENCH_QUICK ? "--quick" : "",
                            options->json ? "--json" : "", options->verbose ? "--verbose" : "");
    mem_check(setenv("SOURCE", TASKLOOM_SOURCE_DIR, 1) == 0 && setenv("SELF", self, 1) == 0);
    (void)fflush(NULL);
    if (system(line) != 0)
        bench_fail("the case on a real cluster failed");
    free(line);
    free(self);
}

static void run_cluster(struct bench *bench)
{
    const struct bench_options *options = bench_options(bench);
    if (!bench_wants(bench, CASE_NAME) || options->effort == BENCH_SMOKE)
        return;
    if (getenv("TASKLOOM_TEST_CLUSTER")) {
        void *directory = (void *)bench_directory();
        const struct bench_case spec = {
            CASE_NAME, "commands/s", true, 100, 0, (unsigned)bench_size(bench, 3, 1, 1)};
        const struct bench_contender contenders[] = {{"taskloom", sample_ours, directory},
                                                     {"sbatch", sample_sbatch, directory}};
        bench_compare(bench, &spec, contenders, 2);
    } else if (geteuid() == 0 && bench_installed("sbatch")) {
        run_again_beside_cluster(options);
    } else {
        bench_note(CASE_NAME ": missing: its cluster needs root and Slurm");
    }
}

BENCH_SUITE("cluster", run_cluster)
