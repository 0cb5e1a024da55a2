#include "runner/process/fingerprint.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/io.h"
#include "base/mem.h"
#include "runner/process/program.h"

/* Two edits closer than this may get the same times: some file systems count in two seconds. */
#define SETTLING_TIME (3 * SECOND)

enum {
    READ_CHUNK = 64 * 1024,
    DEPTH_LIMIT = 128
};

_Static_assert(sizeof(struct digest) == RUNNER_STAMP_SIZE, "a stamp is a digest");

/* One walk takes the stamp; a second, if that differs, the content too. */
struct file_walk {
    uint64_t now_ns;
    struct digest stamp;
    bool fresh;
    uint64_t changed_ns;
    EVP_MD_CTX *content; /* NULL on the first walk */
    char chunk[READ_CHUNK];
};

static int visit(struct file_walk *walk, int directory, const char *name, unsigned depth);

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* Files get their times from the coarse clock, or in whole seconds. */
static uint64_t settled_time(struct timespec time)
{
    const uint64_t margin = time.tv_nsec ? 0 : SETTLING_TIME;
    return nanoseconds(time) + margin < clock_read(CLOCK_REALTIME_COARSE) ? nanoseconds(time) : 0;
}

static void add_stamp(struct file_walk *walk, const struct stat *status)
{
    const uint64_t changed = nanoseconds(status->st_ctim);
    const uint64_t facts[] = {status->st_dev,  status->st_ino, (uint64_t)status->st_size,
                              status->st_mode, changed,        nanoseconds(status->st_mtim)};
    digest_add(&walk->stamp, facts, sizeof facts);
    /* Files such as those of /proc claim no size, and change with no change of times. */
    walk->fresh |= changed + SETTLING_TIME > walk->now_ns ||
                   (S_ISREG(status->st_mode) && status->st_blocks == 0);
}

static void add_content(const struct file_walk *walk, const void *bytes, size_t size)
{
    if (walk->content)
        mem_check(EVP_DigestUpdate(walk->content, bytes, size));
}

static int visit_file(struct file_walk *walk, int directory, const char *name)
{
    if (!walk->content)
        return 0;
    int fd = openat(directory, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    uint64_t total = 0;
    ssize_t size = -1;
    while (fd >= 0 && (size = read(fd, walk->chunk, sizeof walk->chunk)) > 0) {
        add_content(walk, walk->chunk, (size_t)size);
        total += (size_t)size;
    }
    add_content(walk, &total, sizeof total); /* tells where it ends among a folder's others */
    io_close(&fd);
    return size < 0 ? errno : 0;
}

static int is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_LIMIT */
static int visit_folder(struct file_walk *walk, int directory, const char *name, unsigned depth)
{
    if (depth == DEPTH_LIMIT)
        return ELOOP;
    int fd = openat(directory, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct dirent **entries = NULL;
    const int count = fd < 0 ? -1 : scandirat(fd, ".", &entries, is_entry, by_name);
    int failure = count < 0 ? errno : 0;
    for (int i = 0; i < count; i++) {
        const char *entry = entries[i]->d_name;
        digest_add(&walk->stamp, entry, strlen(entry));
        add_content(walk, entry, strlen(entry) + 1);
        if (!failure)
            failure = visit(walk, fd, entry, depth + 1);
        free(entries[i]);
    }
    add_content(walk, "", 1);
    free((void *)entries);
    io_close(&fd);
    return failure;
}

/* Returns an errno. Inside a folder, a link to anything but a file counts as its own text. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_LIMIT */
static int visit(struct file_walk *walk, int directory, const char *name, unsigned depth)
{
    struct stat status;
    const bool found = fstatat(directory, name, &status, 0) == 0;
    if (!found && depth == 0)
        return errno;
    if (depth > 0 && !(found && S_ISREG(status.st_mode)) &&
        fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno;
    add_stamp(walk, &status);
    if (depth == 0 && S_ISREG(status.st_mode) && !walk->content)
        walk->changed_ns = settled_time(status.st_ctim);
    const uint32_t kind = status.st_mode & S_IFMT;
    add_content(walk, &kind, sizeof kind);
    if (kind == S_IFREG)
        return visit_file(walk, directory, name);
    if (kind == S_IFDIR)
        return visit_folder(walk, directory, name, depth);
    if (kind != S_IFLNK)
        return depth ? 0 : EINVAL; /* a pipe or device has no content to compare */
    const ssize_t size = readlinkat(directory, name, walk->chunk, sizeof walk->chunk - 1);
    if (size < 0)
        return errno;
    walk->chunk[size] = '\0';
    add_content(walk, walk->chunk, (size_t)size + 1);
    return 0;
}

static struct runner_fingerprint take(int directory, const char *path,
                                      const struct runner_fingerprint *known, uint64_t now_ns)
{
    struct runner_fingerprint print = {0};
    struct file_walk *walk = mem_new(struct file_walk);
    walk->now_ns = now_ns;
    int failure = visit(walk, directory, path, 0);
    print.changed_ns = walk->changed_ns;
    /* The stamp is from before the reading, so an edit made meanwhile won't match it later. */
    if (!walk->fresh)
        memcpy(print.stamp, &walk->stamp, sizeof print.stamp);
    if (!walk->fresh && memcmp(print.stamp, known->stamp, sizeof print.stamp) == 0) {
        memcpy(print.digest, known->digest, sizeof print.digest);
    } else if (!failure) {
        walk->content = mem_must(EVP_MD_CTX_new());
        mem_check(EVP_DigestInit_ex(walk->content, EVP_sha256(), NULL));
        failure = visit(walk, directory, path, 0);
        mem_check(EVP_DigestFinal_ex(walk->content, print.digest, NULL));
        EVP_MD_CTX_free(walk->content);
    }
    free(walk);
    return failure ? (struct runner_fingerprint){.error = failure} : print;
}

struct runner_fingerprint fingerprint_take(int directory, const struct runner_file *file,
                                           uint64_t now_ns)
{
    if (!file->search)
        return take(directory, file->path, &file->known, now_ns);
    struct runner_fingerprint print = {.error = ENOENT};
    struct buffer paths = {0};
    program_candidates(&paths, file->path, file->search);
    mem_check(!paths.failed);
    for (const char *path = paths.data; *path; path += strlen(path) + 1) {
        struct stat status;
        if (fstatat(directory, path, &status, 0) == 0 && S_ISREG(status.st_mode) &&
            faccessat(directory, path, X_OK, 0) == 0) {
            print = take(directory, path, &file->known, now_ns);
            break;
        }
    }
    buffer_fini(&paths);
    return print;
}
