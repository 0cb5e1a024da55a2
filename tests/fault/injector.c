/* Preloaded into the daemon, and so into its launcher and runners, to fail their Nth write to a
 * file, sync, allocation, new descriptor, or new process or thread. The test arms it through the
 * file that FAULT_CONTROL names. */
#undef _FORTIFY_SOURCE /* which would define open() itself */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum kind {
    WRITE = 1,
    SYNC,
    ALLOCATION,
    DESCRIPTOR,
    PROCESS
};

static struct control {
    atomic_int kind;
    atomic_int countdown;
    atomic_int lasting; /* every call from the Nth on fails */
    atomic_int failures;
} * control;

__attribute__((constructor)) static void map_control(void)
{
    const char *path = getenv("FAULT_CONTROL");
    const int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static bool fails(enum kind kind, int number)
{
    if (!control || control->kind != (int)kind)
        return false;
    const int left = --control->countdown;
    if (left > 0 || (left < 0 && !control->lasting))
        return false;
    control->failures++;
    errno = number;
    return true;
}

static bool write_fails(int fd)
{
    struct stat status;
    return fd > STDERR_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           fails(WRITE, ENOSPC);
}

#define WRAP_WITH(failure, type, name, failing, parameters, arguments) \
    type name parameters \
    { \
        static __typeof__(name) *real; \
        if (!real) \
            real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
        return (failing) ? (failure) : real arguments; \
    }
#define WRAP(...) WRAP_WITH(-1, __VA_ARGS__)

WRAP(ssize_t, write, write_fails(fd), (int fd, const void *buf, size_t n), (fd, buf, n))
WRAP(ssize_t, writev, write_fails(fd), (int fd, const struct iovec *iovec, int count),
     (fd, iovec, count))
WRAP(ssize_t, pwrite, write_fails(fd), (int fd, const void *buf, size_t n, off_t offset),
     (fd, buf, n, offset))
WRAP(ssize_t, pwrite64, write_fails(fd), (int fd, const void *buf, size_t n, off_t offset),
     (fd, buf, n, offset))
WRAP(ssize_t, pwritev, write_fails(fd),
     (int fd, const struct iovec *iovec, int count, off_t offset), (fd, iovec, count, offset))
WRAP(int, fsync, fails(SYNC, EIO), (int fd), (fd))
WRAP(int, fdatasync, fails(SYNC, EIO), (int fildes), (fildes))
WRAP(int, syncfs, fails(SYNC, EIO), (int fd), (fd))

#define NO_DESCRIPTOR fails(DESCRIPTOR, ENFILE)
#define NO_PROCESS fails(PROCESS, EAGAIN)

/* hwloc reads a dozen of these for each core, and does without any that it can't open. */
static bool describes_hardware(const char *path)
{
    return strncmp(path + (*path == '/'), "sys/", strlen("sys/")) == 0;
}

#define WRAP_OPEN(name, parameters, ...) \
    int name parameters \
    { \
        va_list rest; \
        va_start(rest, oflag); \
        const mode_t mode = __OPEN_NEEDS_MODE(oflag) ? va_arg(rest, mode_t) : 0; \
        va_end(rest); \
        __typeof__(name) *real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
        return !describes_hardware(file) && NO_DESCRIPTOR ? -1 : real(__VA_ARGS__, oflag, mode); \
    }

WRAP_OPEN(open, (const char *file, int oflag, ...), file)
WRAP_OPEN(open64, (const char *file, int oflag, ...), file)
WRAP_OPEN(openat, (int fd, const char *file, int oflag, ...), fd, file)
WRAP_WITH(NULL, DIR *, opendir, NO_DESCRIPTOR, (const char *name), (name))
WRAP(int, socket, NO_DESCRIPTOR, (int domain, int type, int protocol), (domain, type, protocol))
WRAP(int, socketpair, NO_DESCRIPTOR, (int domain, int type, int protocol, int fds[2]),
     (domain, type, protocol, fds))
WRAP(int, accept4, NO_DESCRIPTOR, (int fd, __SOCKADDR_ARG addr, socklen_t *addr_len, int flags),
     (fd, addr, addr_len, flags))
WRAP(int, pipe2, NO_DESCRIPTOR, (int pipedes[2], int flags), (pipedes, flags))
WRAP(int, eventfd, NO_DESCRIPTOR, (unsigned count, int flags), (count, flags))
WRAP(int, memfd_create, NO_DESCRIPTOR, (const char *name, unsigned flags), (name, flags))

/* How a runner starts a command. */
int __clone(int (*body)(void *), void *stack, int flags, void *argument);

WRAP(int, __clone, NO_PROCESS, (int (*body)(void *), void *stack, int flags, void *argument),
     (body, stack, flags, argument))
WRAP(pid_t, fork, NO_PROCESS, (void), ())
WRAP(pid_t, _Fork, NO_PROCESS, (void), ())
WRAP_WITH(EAGAIN, int, pthread_create, NO_PROCESS,
          (pthread_t * newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
           void *arg),
          (newthread, attr, start_routine, arg))

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *pointer, size_t size);

void *malloc(size_t size)
{
    return fails(ALLOCATION, ENOMEM) ? NULL : __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return fails(ALLOCATION, ENOMEM) ? NULL : __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return size && fails(ALLOCATION, ENOMEM) ? NULL : __libc_realloc(ptr, size);
}
