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
    KERNEL_FLAG_EXITING = 4
};

/* The numbers after the state in /proc/PID/stat. */
enum {
    FIELD_PARENT,
    FIELD_GROUP,
    FIELD_FLAGS = 5,
    FIELD_THREADS = 16,
    FIELD_COUNT
};

struct tree_process {
    pid_t pid, parent, group;
    bool ending; /* a zombie, or on its way to being one */
    char name[16];
};

typedef VEC(struct tree_process) process_list;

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

static bool read_process(int proc, const char *pid, struct tree_process *process)
{
    char text[512];
    (void)snprintf(text, sizeof text, "%s/stat", pid);
    int fd = openat(proc, text, O_RDONLY | O_CLOEXEC);
    const ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    io_close(&fd);
    if (size <= 0)
        return false;
    text[size] = '\0';
    const char *name = strchr(text, '(');
    char *rest = strrchr(text, ')');
    if (!name || !rest || strlen(rest) < 4)
        return false;
    *rest = '\0';
    rest += 3;
    long fields[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++)
        fields[i] = strtol(rest, &rest, 10);
    *process = (struct tree_process){
        .pid = (pid_t)strtol(pid, NULL, 10),
        .parent = (pid_t)fields[FIELD_PARENT],
        .group = (pid_t)fields[FIELD_GROUP],
        /* A process lives on after its first thread if it has others. */
        .ending = (fields[FIELD_FLAGS] & KERNEL_FLAG_EXITING) && fields[FIELD_THREADS] <= 1};
    text_copy(process->name, sizeof process->name, name + 1);
    return true;
}

static int by_parent(const void *left, const void *right)
{
    const struct tree_process *a = left;
    const struct tree_process *b = right;
    return a->parent != b->parent ? a->parent - b->parent : a->pid - b->pid;
}

/* Every process of the machine, by parent. */
static process_list list_all(void)
{
    process_list all = {0};
    DIR *proc = opendir("/proc");
    if (!proc)
        return all;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        struct tree_process process;
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9' &&
            read_process(dirfd(proc), entry->d_name, &process))
            mem_check(vec_push(&all, process));
    }
    (void)closedir(proc);
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, by_parent);
    return all;
}

static size_t first_child(const process_list *all, pid_t parent)
{
    size_t low = 0;
    size_t high = all->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (all->items[middle].parent < parent)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Parents come before their children. `spare` is as for tree_kill(). */
static process_list list_descendants(bool (*spare)(void *context, pid_t child), void *context)
{
    process_list all = list_all();
    process_list tree = {0};
    const pid_t self = getpid();
    pid_t parent = self;
    for (size_t next = 0;; parent = tree.items[next++].pid) {
        for (size_t i = first_child(&all, parent); i < all.count && all.items[i].parent == parent;
             i++) {
            const struct tree_process *child = &all.items[i];
            if (child->pid != self && !(parent == self && spare && spare(context, child->pid)))
                mem_check(vec_push(&tree, *child));
        }
        if (next == tree.count)
            break;
    }
    vec_fini(&all);
    return tree;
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

static void signal_each(const process_list *tree, int signal)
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
    process_list tree = list_descendants(NULL, NULL);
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
    process_list tree = list_descendants(spare, context);
    const bool found = tree.count > 0;
    signal_each(&tree, SIGKILL);
    vec_fini(&tree);
    return found;
}

void tree_stop_begin(struct tree_stop *stop, uint64_t grace_ns)
{
    if (stop->kill_at) {
        grace_ns = 0;
    } else {
        process_list tree = list_descendants(NULL, NULL);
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
