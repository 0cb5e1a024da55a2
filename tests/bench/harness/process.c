/* Scratch folders, child processes and daemons. */
#include "harness/bench.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "base/vec.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

struct scratch {
    pid_t maker;
    char path[64];
};

static void remove_scratch(int status, void *argument)
{
    (void)status;
    struct scratch *scratch = argument;
    if (scratch->maker == getpid())
        io_remove_tree(scratch->path);
    free(scratch);
}

const char *bench_directory(void)
{
    struct scratch *scratch = mem_new(struct scratch);
    /* Not /tmp, which is often in memory: durable cases must meet a real disk. */
    *scratch = (struct scratch){getpid(), "/var/tmp/taskloom-bench-XXXXXX"};
    if (!mkdtemp(scratch->path))
        bench_fail("can't make %s: %s", scratch->path, strerror(errno));
    mem_check(on_exit(remove_scratch, scratch) == 0);
    return scratch->path;
}

char *bench_built(const char *name)
{
    return mem_printf("%s/bin/%s", TASKLOOM_BUILD_DIR, name);
}

bool bench_installed(const char *program)
{
    const char *path = getenv("PATH");
    for (const char *rest = path ? path : ""; *rest;) {
        char candidate[PATH_MAX];
        size_t length = strcspn(rest, ":");
        (void)snprintf(candidate, sizeof(candidate), "%.*s/%s", (int)length, rest, program);
        if (access(candidate, X_OK) == 0)
            return true;
        rest += length + (rest[length] == ':');
    }
    return false;
}

pid_t bench_fork(void)
{
    pid_t parent = getpid();
    (void)fflush(NULL);
    pid_t pid = fork();
    if (pid < 0)
        bench_fail("can't fork: %s", strerror(errno));
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(1);
    return pid;
}

pid_t bench_spawn(const char *const *argv, const char *directory, const char *output)
{
    pid_t pid = bench_fork();
    if (pid != 0)
        return pid;
    int fd = open(output ? output : "/dev/null", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && dup2(fd, STDOUT_FILENO) >= 0 && (!directory || chdir(directory) == 0))
        execvp(argv[0], (char *const *)argv);
    bench_note("can't start %s: %s", argv[0], strerror(errno));
    _exit(127);
}

double bench_execute(const char *const *argv, const char *directory, const char *output)
{
    uint64_t start = clock_now();
    int status = 0;
    if (waitpid(bench_spawn(argv, directory, output), &status, 0) < 0 || status != 0)
        bench_fail("%s failed", argv[0]);
    return (double)(clock_now() - start) / SECOND;
}

void bench_stop(pid_t pid)
{
    if (pid > 0 && kill(pid, SIGTERM) == 0)
        (void)waitpid(pid, NULL, 0);
}

static bool accepts(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool connected = connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0;
    close(fd);
    return connected;
}

void bench_daemon_start(struct bench_daemon *daemon, const char *const *flags)
{
    if (!daemon->directory)
        daemon->directory = bench_directory();
    (void)snprintf(daemon->socket, sizeof(daemon->socket), "%s/taskloom.sock", daemon->directory);
    char *program = bench_built("taskloomd");
    const char *const head[] = {program, "--state-dir", daemon->directory};
    VEC(const char *) argv = {0};
    mem_check(vec_append(&argv, head, 3));
    for (; flags && *flags; flags++)
        mem_check(vec_push(&argv, *flags));
    mem_check(vec_push(&argv, NULL));
    daemon->pid = bench_spawn(argv.items, NULL, NULL);
    vec_fini(&argv);
    free(program);
    for (uint64_t deadline = clock_now() + 60 * SECOND; !accepts(daemon->socket);) {
        if (waitpid(daemon->pid, NULL, WNOHANG) != 0 || clock_now() > deadline)
            bench_fail("taskloomd did not start");
        (void)usleep(1000);
    }
}

uint64_t bench_memory(pid_t pid, const char *field)
{
    char line[256];
    (void)snprintf(line, sizeof(line), "/proc/%d/status", pid);
    FILE *file = fopen(line, "re");
    if (!file)
        bench_fail("can't read %s: %s", line, strerror(errno));
    size_t length = strlen(field);
    uint64_t kilobytes = 0;
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, field, length) == 0 && line[length] == ':')
            kilobytes = strtoull(line + length + 1, NULL, 10);
    (void)fclose(file);
    return kilobytes * 1024;
}
