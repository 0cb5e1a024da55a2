/* What `taskloom run -- true` takes on a running daemon, beside `true` itself. */
#include "base/macros.h"
#include "service/session.h"

#include <stdlib.h>

static double milliseconds_of(void *argv)
{
    return 1000 * bench_execute(argv, NULL, NULL);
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
