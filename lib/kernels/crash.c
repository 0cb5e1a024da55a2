#include "kernels/crash.h"

#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "kernels/invoke.h"

enum {
    HANDLER_STACK_SIZE = 64 * 1024,
    WATCH_SHARDS = 64
};

struct watch_shard {
    alignas(CACHE_LINE) pthread_mutex_t lock;
    struct list entries;
};

struct watch {
    struct watch_shard shards[WATCH_SHARDS];
};

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};

/* Signal handlers are the process's, so this is too. It is set once, before they can run. */
static struct {
    bool started;
    int fd;
    struct watch *watch;
    pthread_key_t stack;
    struct sigaction before[NSIG];
} notes;

/* The plugin code that this thread is in, other than a kernel's call. */
static _Thread_local struct crash_suspect suspect;

static void append(struct crash_note *note, const char *culprit, const char *what,
                   const char *detail)
{
    (void)snprintf(note->message, sizeof note->message, "%.100s: %s%s", culprit, what, detail);
    if (notes.started)
        (void)io_write_all(notes.fd, note, sizeof *note);
}

static void write_note(const struct kernel_call *call, const char *what, const char *detail)
{
    struct crash_note note = {.tag = call->env->tag};
    kernel_name_task(call, note.task, sizeof note.task);
    append(&note, call->base.kernel->name, what, detail);
}

/* False if this thread is in no plugin's code that is known of. */
static bool blame_this_thread(const char *what, const char *detail)
{
    if (suspect.task) {
        struct crash_note note = {.tag = suspect.tag};
        text_copy(note.task, sizeof note.task, suspect.task);
        append(&note, suspect.code, what, detail);
    } else if (kernel_running()) {
        write_note(kernel_running(), what, detail);
    }
    return suspect.task || kernel_running();
}

void crash_guard(struct crash_suspect blamed, void (*function)(void *), void *argument)
{
    const struct crash_suspect outer = suspect;
    crash_prepare_thread();
    suspect = blamed;
    function(argument);
    suspect = outer;
}

static void blame_all(const char *signal)
{
    for (size_t i = 0; i < WATCH_SHARDS; i++) {
        struct watch_shard *shard = &notes.watch->shards[i];
        /* It stays locked, so that no call can return and be taken for a success. */
        if (pthread_mutex_trylock(&shard->lock) != 0)
            continue;
        list_each (&shard->entries, entry, struct watch_entry, link)
            write_note(entry->call, "was running when another thread was killed by SIG", signal);
    }
}

static void on_fatal_signal(int number)
{
    if (!blame_this_thread("killed by SIG", sigabbrev_np(number)))
        blame_all(sigabbrev_np(number));
    sigaction(number, &notes.before[number], NULL);
    (void)raise(number);
}

static void on_process_exit(int status, void *unused)
{
    (void)unused;
    char detail[16];
    (void)snprintf(detail, sizeof detail, "(%d)", status);
    (void)blame_this_thread("called exit", detail);
}

static void free_stack(void *stack)
{
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    free(stack);
}

void crash_notes_start(int fd, struct watch *watch)
{
    notes.watch = watch;
    notes.fd = fd;
    mem_check(pthread_key_create(&notes.stack, free_stack) == 0);
    mem_check(on_exit(on_process_exit, NULL) == 0);
    notes.started = true;
    const struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_ONSTACK};
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &notes.before[fatal_signals[i]]);
}

void crash_prepare_thread(void)
{
    static _Thread_local bool prepared;
    if (likely(prepared) || !notes.started)
        return;
    prepared = true;
    stack_t stack;
    if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE))
        return;
    stack = (stack_t){.ss_sp = mem_must(malloc(HANDLER_STACK_SIZE)), .ss_size = HANDLER_STACK_SIZE};
    pthread_setspecific(notes.stack, stack.ss_sp);
    sigaltstack(&stack, NULL);
}

bool crash_note_read(int fd, uint64_t index, struct crash_note *note)
{
    if (io_read_at(fd, note, sizeof *note, index * sizeof *note) != sizeof *note)
        return false;
    note->task[sizeof note->task - 1] = note->message[sizeof note->message - 1] = '\0';
    return true;
}

struct watch *watch_create(void)
{
    struct watch *watch = mem_must(aligned_alloc(CACHE_LINE, sizeof *watch));
    for (size_t i = 0; i < WATCH_SHARDS; i++)
        watch->shards[i] = (struct watch_shard){.lock = PTHREAD_MUTEX_INITIALIZER};
    return watch;
}

void watch_enter(struct watch *watch, struct watch_entry *entry, const struct kernel_call *call)
{
    uint64_t thread = (uintptr_t)pthread_self();
    *entry = (struct watch_entry){.shard = &watch->shards[random_below(&thread, WATCH_SHARDS)],
                                  .call = call};
    pthread_mutex_lock(&entry->shard->lock);
    list_push_back(&entry->shard->entries, &entry->link);
    pthread_mutex_unlock(&entry->shard->lock);
}

void watch_leave(struct watch_entry *entry)
{
    pthread_mutex_lock(&entry->shard->lock);
    list_remove(&entry->link);
    pthread_mutex_unlock(&entry->shard->lock);
}

bool watch_find_stuck(struct watch *watch, uint64_t grace)
{
    const uint64_t now = clock_now();
    bool found = false;
    for (struct watch_shard *shard = watch->shards; shard < watch->shards + WATCH_SHARDS; shard++) {
        pthread_mutex_lock(&shard->lock);
        list_each (&shard->entries, entry, struct watch_entry, link) {
            const enum error_code reason = kernel_stop_reason(entry->call);
            if (reason == ERROR_NONE)
                continue;
            if (!entry->told_at)
                entry->told_at = now;
            if (now - entry->told_at < grace)
                continue;
            write_note(entry->call, reason == ERROR_TIMEOUT ? "timed out" : "cancelled",
                       ", and was killed because it did not stop");
            found = true;
        }
        pthread_mutex_unlock(&shard->lock);
    }
    return found;
}
