#include "value/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macros.h"
#include "base/units.h"

enum {
    SEALS = F_SEAL_WRITE | F_SEAL_SHRINK
};

static bool map(struct memfd *memfd, int protection, int flags, struct error *error)
{
    void *data = mmap(memfd->data, MAX(memfd->size, 1), protection, flags, memfd->fd, 0);
    if (data == MAP_FAILED)
        return error_system(error, errno, "can't map %s of shared memory",
                            units_size(memfd->size).text);
    memfd->data = data;
    return true;
}

bool memfd_init(struct memfd *memfd, size_t size, struct error *error)
{
    *memfd = (struct memfd){.fd = io_sealable("taskloom-value"), .size = size};
    if (memfd->fd < 0 || ftruncate(memfd->fd, (off_t)size) != 0)
        return error_system(error, errno, "can't make %s of shared memory", units_size(size).text);
    return map(memfd, PROT_READ | PROT_WRITE, MAP_SHARED, error);
}

bool memfd_seal(struct memfd *memfd, struct error *error)
{
    /* Any shared mapping, even a read-only one, prevents the seal. */
    return map(memfd, PROT_READ, MAP_PRIVATE | MAP_FIXED, error) &&
           (io_seal(memfd->fd) || error_system(error, errno, "can't seal shared memory"));
}

bool memfd_attach(struct memfd *memfd, int fd, size_t size, struct error *error)
{
    *memfd = (struct memfd){.fd = -1, .size = size};
    const int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS)
        return error_set(error, ERROR_INVALID,
                         "a shared value must be a memfd sealed against writing and shrinking");
    struct stat status;
    if (fstat(fd, &status) != 0 || (uint64_t)status.st_size < size)
        return error_set(error, ERROR_INVALID, "a shared value is shorter than its %zu bytes",
                         size);
    memfd->fd = fd;
    const bool mapped = map(memfd, PROT_READ, MAP_PRIVATE, error);
    /* A new descriptor has the lowest free number, so all below it are in use. */
    struct rlimit limit;
    memfd->fd = mapped ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && memfd->fd >= 0 &&
        (rlim_t)memfd->fd > limit.rlim_cur / 2)
        io_close(&memfd->fd);
    return mapped;
}

void memfd_fini(struct memfd *memfd)
{
    if (memfd->data)
        (void)munmap(memfd->data, MAX(memfd->size, 1));
    memfd->data = NULL;
    io_close(&memfd->fd);
}

int memfd_from_bytes(const void *data, size_t size, struct error *error)
{
    const int fd = io_sealed_copy("taskloom-value", data, size);
    if (fd < 0)
        error_format_system(error, errno, "can't share %s", units_size(size).text);
    return fd;
}
