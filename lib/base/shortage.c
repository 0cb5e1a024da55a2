#include "base/shortage.h"

#include "base/io.h"
#include "base/macros.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <unistd.h>

/* The reserve is an eighth of the limit, within these. */
enum {
    LEAST_RESERVE = 16,
    MOST_RESERVE = 64
};

enum {
    OPEN_PAUSE_MS = 10,
    OPEN_PATIENCE_MS = 2000
};

bool shortage_of_processes(struct error *error, int number, const char *what)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    (void)getrlimit(RLIMIT_NPROC, &limit);
    if (number != EAGAIN)
        error_format_system(error, number, "cannot start %s", what);
    else if (limit.rlim_cur == RLIM_INFINITY)
        error_format(error, ERROR_UNAVAILABLE,
                     "cannot start %s: too many processes and threads (the cgroup's pids.max, or "
                     "kernel.threads-max)",
                     what);
    else
        error_format(error, ERROR_UNAVAILABLE,
                     "cannot start %s: too many processes and threads (ulimit -u is %lu, and the "
                     "cgroup's pids.max may be lower)",
                     what, limit.rlim_cur);
    errno = number;
    return false;
}

struct descriptor_budget descriptor_budget(void)
{
    struct rlimit files = {0};
    (void)getrlimit(RLIMIT_NOFILE, &files);
    const int limit = (int)MIN(files.rlim_cur, INT_MAX);
    const int reserve = MIN(MAX(limit / 8, LEAST_RESERVE), MOST_RESERVE);
    return (struct descriptor_budget){.clients_below = limit - 2 * reserve,
                                      .helpers_below = limit - reserve,
                                      .most_helpers = (unsigned)MAX(limit - 4 * reserve, limit / 4),
                                      .reserve_clients = (unsigned)reserve / 2};
}

int descriptor_for_helper(int fd)
{
    if (fd >= 0 && fd >= descriptor_budget().helpers_below) {
        io_close(&fd);
        errno = EMFILE;
    }
    return fd;
}

int open_patiently(int folder, const char *path, int flags, mode_t mode)
{
    for (unsigned waited = 0;; waited += OPEN_PAUSE_MS) {
        const int fd = openat(folder, path, flags, mode);
        if (fd >= 0 || (errno != EMFILE && errno != ENFILE) || waited >= OPEN_PATIENCE_MS)
            return fd;
        (void)usleep(OPEN_PAUSE_MS * 1000);
    }
}
