/* What `taskloom run -- true` takes on a running daemon, beside `true` itself. */
#include "base/clock.h"
#include "base/macros.h"
#include "service/session.h"

#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Not bench_execute(): its fork would add the same to both sides, and flatter the ratio. */
static double milliseconds_of(void *context)
{
    char *const *argv = context;
    const uint64_t start = clock_now();
    pid_t pid = 0;
    int status = 0;
    if (posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ) != 0 ||
        waitpid(pid, &status, 0) != pid || status != 0)
        bench_fail("%s failed", argv[0]);
    return (double)(clock_now() - start) / (double)MILLISECOND;
}

static void run_true(struct bench *bench)
{
    const struct bench_case spec = {.name = "summary/run-true", .unit = "ms", .rounds = 300};
    if (!bench_wants(bench, spec.name))
        return;
    struct session session;
    session_start(&session, false);
    char *client = bench_built("taskloom");
    const char *ours[] = {client, "run", "--server", session.daemon.socket, "--", "true", NULL};
    const char *alone[] = {"true", NULL};
    const struct bench_contender contenders[] = {{"taskloom", milliseconds_of, ours},
                                                 {"true", milliseconds_of, alone}};
    bench_compare(bench, &spec, contenders, COUNT_OF(contenders));
    free(client);
    session_stop(&session);
}

BENCH_SUITE("wide", run_true)
