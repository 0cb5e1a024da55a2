/* Frames and requests: each input is what one client sends to a whole daemon, which runs on a
 * thread of this process with its state in the current directory. The kernel refuses every exec
 * here and in the processes that it forks, so no input can run a command. That includes the
 * symboliser: pass a report's addresses to llvm-symbolizer. */
#include "fuzz.h"

#include "base/macros.h"
#include "proto/admin.pb-c.h"
#include "proto/frame.h"
#include "proto/taskloom.pb-c.h"
#include "service/daemon.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static struct daemon server;

static void forbid_exec(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execve, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execveat, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
    };
    const struct sock_fprog program = {COUNT_OF(filter), filter};
    const bool forbidden = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
    assert(forbidden);
}

static void *serve(void *ready)
{
    /* The launcher writes its name over the arguments, so they lie as main() would get them. */
    static char line[] = "taskloomd --state-dir state --workers 1 --spin 0 --keep 1s --memory 64M "
                         "--max-tasks 2000 --log-level error";
    static char *argv[20];
    char *rest = line;
    for (size_t i = 0; rest; i++)
        argv[i] = strsep(&rest, " ");
    struct error error = {0};
    forbid_exec();
    if (!config_load(&server.config, argv, &error) || !daemon_open(&server, &error) ||
        !daemon_start(&server, &error)) {
        (void)fprintf(stderr, "%s\n", error.message);
        abort();
    }
    pthread_barrier_wait(ready);
    daemon_run(&server);
    abort();
}

static void start_daemon(void)
{
    static pthread_barrier_t ready;
    pthread_t thread;
    (void)signal(SIGPIPE, SIG_IGN);
    pthread_barrier_init(&ready, NULL, 2);
    pthread_create(&thread, NULL, serve, &ready);
    pthread_barrier_wait(&ready);
}

/* Whether a client could end the daemon with this, as it is entitled to. */
static bool ends_the_daemon(const uint8_t *data, size_t size)
{
    struct frame_header frame;
    for (size_t at = 0; at + sizeof frame <= size; at += sizeof frame + frame.length) {
        memcpy(&frame, data + at, sizeof frame);
        if (frame.verb == WIRE__ADMIN_VERB__VERB_STOP || frame.verb == WIRE__ADMIN_VERB__VERB_DRAIN)
            return true;
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!server.api)
        start_daemon();
    if (ends_the_daemon(data, size))
        return 0;
    const struct sockaddr_un address = {AF_UNIX, "state/taskloom.sock"};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int connected = connect(fd, (const struct sockaddr *)&address, sizeof address);
    assert(connected == 0);
    (void)io_write_all(fd, data, size);
    /* Replies that take a moment get it; then the client leaves, with requests perhaps pending. */
    char replies[1 << 16];
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    for (int turn = 0; turn < 20 && poll(&readable, 1, 2) > 0; turn++)
        if (read(fd, replies, sizeof replies) <= 0)
            break;
    (void)shutdown(fd, SHUT_WR);
    while (read(fd, replies, sizeof replies) > 0)
        continue;
    io_close(&fd);
    return 0;
}
