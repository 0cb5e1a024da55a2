/* Preloaded into the daemon, and so into its launcher and runners, to fail their Nth write to a
 * file, sync or allocation. The test arms it through the file that FAULT_CONTROL names. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum kind {
    WRITE = 1,
    SYNC,
    ALLOCATION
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

#define WRAP(type, name, failing, parameters, arguments) \
    type name parameters \
    { \
        static __typeof__(name) *real; \
        if (!real) \
            real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
        return (failing) ? -1 : real arguments; \
    }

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
