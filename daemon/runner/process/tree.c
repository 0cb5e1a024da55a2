#include "runner/process/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/vec.h"

enum {
    NAMES_SHOWN = 6,
    KERNEL_FLAG_EXITING = 0x4,
    KERNEL_FLAG_NO_EXEC_YET = 0x40
};

/* The numbers after the state in /proc/PID/stat. */
enum {
    FIELD_PARENT,
    FIELD_GROUP,
    FIELD_FLAGS = 5,
    FIELD_MINOR_FAULTS,
    FIELD_MAJOR_FAULTS = 8,
    FIELD_TIMES = 10, /* four: in user and kernel mode, and then the same of its children */
    FIELD_THREADS = 16,
    FIELD_RESIDENT = 20,
    FIELD_COUNT
};

struct tree_walk {
    struct tree_processes found;
    bool (*spare)(void *context, pid_t child); /* as for tree_kill() */
    void *context;
    bool incomplete; /* a shortage kept something from being read */
};

int tree_watch(void)
{
    sigset_t signals;
    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGCHLD);
    (void)sigaddset(&signals, SIGXFSZ);
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || sigprocmask(SIG_BLOCK, &signals, NULL) < 0)
        return -1;
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

void tree_acknowledge(int signals)
{
    struct signalfd_siginfo pending[2];
    (void)!read(signals, pending, sizeof pending);
}

/* Any failure but a shortage means that the process has gone. */
static bool read_text(struct tree_walk *walk, const char *path, struct buffer *text)
{
    buffer_clear(text);
    errno = 0;
    const bool read = io_read_file(path, SIZE_MAX / 2, text, NULL);
    walk->incomplete |= !read && is_shortage(errno);
    return read && text->size;
}

static void add_process(struct tree_walk *walk, pid_t pid)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    struct buffer text = {0};
    const char *name = read_text(walk, path, &text) ? strchr(text.data, '(') : NULL;
    char *rest = name ? strrchr(text.data, ')') : NULL;
    if (rest && strlen(rest) >= 4) {
        *rest = '\0';
        rest += 3;
        uint64_t fields[FIELD_COUNT];
        for (size_t i = 0; i < FIELD_COUNT; i++)
            fields[i] = (uint64_t)strtoll(rest, &rest, 10);
        const uint64_t *times = &fields[FIELD_TIMES];
        struct tree_process process = {
            .pid = pid,
            .parent = (pid_t)fields[FIELD_PARENT],
            .group = (pid_t)fields[FIELD_GROUP],
            /* A process lives on after its first thread if it has others. */
            .ending = (fields[FIELD_FLAGS] & KERNEL_FLAG_EXITING) && fields[FIELD_THREADS] <= 1,
            .has_execed = !(fields[FIELD_FLAGS] & KERNEL_FLAG_NO_EXEC_YET),
            .threads = fields[FIELD_THREADS],
            .faults = fields[FIELD_MINOR_FAULTS] + fields[FIELD_MAJOR_FAULTS],
            .resident_pages = fields[FIELD_RESIDENT],
            .cpu_ticks = times[0] + times[1] + times[2] + times[3]};
        text_copy(process.name, sizeof process.name, name + 1);
        mem_check(vec_push(&walk->found, process));
    }
    buffer_fini(&text);
}

static void add_children_of_thread(struct tree_walk *walk, pid_t parent, long thread)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/task/%ld/children", parent, thread);
    struct buffer text = {0};
    char *rest = read_text(walk, path, &text) ? text.data : NULL;
    for (pid_t child; rest && (child = (pid_t)strtol(rest, &rest, 10)) > 0;)
        if (!walk->spare || !walk->spare(walk->context, child))
            add_process(walk, child);
    buffer_fini(&text);
}

/* The kernel lists each child under the thread that made it. */
static void add_children(struct tree_walk *walk, pid_t parent, uint64_t thread_count)
{
    if (thread_count <= 1) {
        add_children_of_thread(walk, parent, parent);
        return;
    }
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/task", parent);
    DIR *threads = opendir(path);
    if (!threads) {
        walk->incomplete |= is_shortage(errno);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            add_children_of_thread(walk, parent, strtol(entry->d_name, NULL, 10));
    (void)closedir(threads);
}

static void list_descendants(struct tree_walk *walk)
{
    add_children(walk, getpid(), 1);
    for (size_t i = 0; i < walk->found.count; i++)
        add_children(walk, walk->found.items[i].pid, walk->found.items[i].threads);
}

struct tree_processes tree_list(void)
{
    struct tree_walk walk = {0};
    list_descendants(&walk);
    return walk.found;
}

/* It reads the links rather than following them, which could hang on a dead file server. */
static bool holds(pid_t pid, char targets[2][32])
{
    char text[32];
    (void)snprintf(text, sizeof text, "/proc/%d/fd", pid);
    DIR *fds = opendir(text);
    if (!fds)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(fds));) {
        const ssize_t size = readlinkat(dirfd(fds), entry->d_name, text, sizeof text - 1);
        text[MAX(size, 0)] = '\0';
        found = size > 0 && (strcmp(text, targets[0]) == 0 || strcmp(text, targets[1]) == 0);
    }
    (void)closedir(fds);
    return found;
}

static void signal_each(const struct tree_processes *tree, int signal)
{
    /*
     * A group is signalled as one, which also reaches members forked since the listing. Only
     * commands of the same user share the session, so only they could have joined one.
     */
    const pid_t own_group = getpgrp();
    VEC(pid_t) groups = {0};
    vec_each (tree, process) {
        const bool alone = process->group == own_group || process->group <= 1;
        bool done = false;
        vec_each (&groups, group)
            done |= *group == process->group;
        if (!done && !alone)
            mem_check(vec_push(&groups, process->group));
        if (!done)
            (void)kill(alone ? process->pid : -process->group, signal);
    }
    vec_fini(&groups);
}

struct tree_names tree_describe(const int *pipes)
{
    char targets[2][32] = {0};
    for (size_t i = 0; pipes && i < COUNT_OF(targets); i++) {
        struct stat status;
        if (fstat(pipes[i], &status) == 0)
            (void)snprintf(targets[i], sizeof targets[i], "pipe:[%lu]", status.st_ino);
    }
    struct tree_names names = {0};
    struct buffer text = {0};
    struct tree_processes tree = tree_list();
    vec_each (&tree, process) {
        const bool counts = pipes ? holds(process->pid, targets) : !process->ending;
        if (!counts || ++names.count > NAMES_SHOWN)
            continue;
        buffer_append_text(&text, text.size ? ", " : "");
        text_escape(&text, process->name, strlen(process->name));
        buffer_printf(&text, " (pid %d)", process->pid);
    }
    if (names.count > NAMES_SHOWN)
        buffer_printf(&text, " and %zu more", names.count - NAMES_SHOWN);
    text_copy(names.text, sizeof names.text, buffer_text(&text));
    buffer_fini(&text);
    vec_fini(&tree);
    return names;
}

bool tree_kill(bool (*spare)(void *context, pid_t child), void *context)
{
    struct tree_walk walk = {.spare = spare, .context = context};
    list_descendants(&walk);
    const bool found = walk.found.count > 0 || walk.incomplete;
    signal_each(&walk.found, SIGKILL);
    vec_fini(&walk.found);
    return found;
}

void tree_stop_begin(struct tree_stop *stop, uint64_t grace_ns)
{
    if (stop->kill_at) {
        grace_ns = 0;
    } else {
        struct tree_processes tree = tree_list();
        signal_each(&tree, SIGTERM);
        signal_each(&tree, SIGCONT); /* a stopped process can't act on SIGTERM */
        vec_fini(&tree);
    }
    stop->kill_at = clock_now() + MIN(grace_ns, UINT64_MAX / 4);
    stop->give_up_at = stop->kill_at + TREE_KILL_PATIENCE;
}

bool tree_stop_continue(struct tree_stop *stop)
{
    const uint64_t now = clock_now();
    if (now < stop->kill_at)
        return true;
    const bool overdue = stop->kill_at >= stop->give_up_at;
    tree_kill(NULL, NULL);
    stop->kill_at = now + TREE_KILL_INTERVAL;
    return !overdue;
}
