#include "service/restarter.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "service/process.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* It gives up after this many restarts in a row, unless a daemon has lived for STEADY between. */
#define MOST_RESTARTS 5
#define STEADY (60 * SECOND)

/* Returns if another daemon is due. There is no delay before that: in one, a client could start a
 * daemon and stop it, and the restart would undo the stop. */
static void await_crash(struct restarter *restarter, const struct config *config, pid_t daemon)
{
    const uint64_t started = clock_now();
    int status = 0;
    (void)TEMP_FAILURE_RETRY(waitpid(daemon, &status, 0));
    /* Opening the log fails if the state directory has been deleted. */
    if (!restarter->wanted || !process_log_to_file(config, NULL))
        _exit(EXIT_SUCCESS);
    if (clock_now() - started >= STEADY)
        restarter->restarts = 0;
    const char *cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited";
    if (restarter->restarts == MOST_RESTARTS) {
        log_error("the daemon has died (%s) after %d restarts in a row, and stays down until a "
                  "client starts it",
                  cause, MOST_RESTARTS);
        _exit(EXIT_FAILURE);
    }
    log_warning("the daemon has died (%s), and is started again", cause);
    restarter->restarts++;
}

struct restarter *restarter_start(const struct config *config, int *report, struct error *error)
{
    struct restarter *restarter =
        mmap(NULL, sizeof *restarter, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char name[16] = "";
    (void)prctl(PR_GET_NAME, name);
    (void)signal(SIGCHLD, SIG_DFL); /* were it ignored, waitpid() would give no status */
    for (pid_t daemon = restarter == MAP_FAILED ? -1 : fork(); daemon != 0; daemon = fork()) {
        if (daemon < 0 && *report >= 0) {
            error_format_system(error, errno, "cannot go into the background");
            return NULL;
        }
        /* A signal that is sent to the daemon by name must not reach this process. */
        (void)prctl(PR_SET_NAME, "taskloom-parent");
        io_close(report);
        await_crash(restarter, config, daemon);
    }
    (void)prctl(PR_SET_NAME, name);
    return restarter;
}
