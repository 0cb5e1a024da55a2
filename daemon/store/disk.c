#include "store/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/io.h"
#include "base/mem.h"
#include "base/shortage.h"
#include "base/units.h"

#define BALLAST_HALF_SIZE (768 * KIB)

static const char *const folder_names[FOLDER_COUNT] = {"values", "secrets"};

static struct short_text file_name(struct disk_file file)
{
    struct short_text name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64, file.name);
    return name;
}

static bool file_failed(const struct disk *disk, struct disk_file file, const char *verb,
                        struct error *error)
{
    const bool passes = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    error_format_system(error, errno, "cannot %s %s/%s/%s", verb, disk->directory,
                        folder_names[file.folder], file_name(file).text);
    if (error)
        error->code = passes ? ERROR_UNAVAILABLE : ERROR_IO;
    return false;
}

static int open_file(const struct disk *disk, struct disk_file file, int flags)
{
    return open_patiently(disk->folders[file.folder], file_name(file).text, flags | O_CLOEXEC,
                          0600);
}

static void remove_file(const struct disk *disk, struct disk_file file)
{
    /* What can't be removed now is swept up at the next start. */
    (void)unlinkat(disk->folders[file.folder], file_name(file).text, 0);
}

static bool open_entry(const struct disk *disk, const char *name, int flags, int *fd,
                       struct error *error)
{
    char *path = mem_printf("%s/%s", disk->directory, name);
    bool opened = !(flags & O_DIRECTORY) || io_make_directories(path, 0700, error);
    if (opened) {
        *fd = open(path, flags | O_CLOEXEC, 0600);
        opened = *fd >= 0 || error_system(error, errno, "cannot open %s", path);
    }
    free(path);
    return opened;
}

/* A new store's own directory entry must outlast a power cut too. */
static bool sync_parent(const struct disk *disk, struct error *error)
{
    int parent = -1;
    const bool synced =
        open_entry(disk, "..", O_RDONLY, &parent, error) &&
        (fsync(parent) == 0 || error_system(error, errno, "cannot sync %s", disk->directory));
    io_close(&parent);
    return synced;
}

static bool is_in_use(void *data, uint64_t name)
{
    uint64_t used = 0;
    return !database_number(data, SQL_FILE_USED, SQL_WITH(SQL_NUMBER(name)), &used, NULL) || used;
}

/* A file that is missing, or may not be read, reads as empty. A shortage must not pass for that. */
static bool read_if_there(const char *path, struct buffer *text, struct error *error)
{
    errno = 0;
    return io_read_file(path, KIB, text, error) || !is_shortage(errno);
}

/* The host's name and its machine id: machines made from one image often share an id, and unnamed
 * ones share a name. */
static char *describe_host(struct error *error)
{
    struct utsname system = {0};
    struct buffer id = {0};
    (void)uname(&system);
    char *host = read_if_there("/etc/machine-id", &id, error)
                     ? mem_printf("%s\n%s", system.nodename, buffer_text(&id))
                     : NULL;
    buffer_fini(&id);
    return host;
}

static bool check_nothing_runs(struct database *database, const char *path, const char *other,
                               struct error *error)
{
    uint64_t job = 0;
    if (!database_number(database, SQL_JOBS_UNFINISHED,
                         SQL_WITH(SQL_NUMBER(0), SQL_NULL, SQL_NUMBER(1)), &job, error))
        return false;
    if (job == 0)
        return true;
    return error_set(
        error, ERROR_STATE,
        "the store %s has unfinished jobs on another host, %.*s. Finish them there, or "
        "use another --state-dir. If nothing of them can still be running, remove %s",
        database->path, (int)strcspn(other, "\n"), other, path);
}

/* Ties the store to this machine, unless another has unfinished jobs in it. The daemon could not
 * see the commands that still run there, and would start them again. */
static bool claim_for_host(struct database *database, const char *directory, struct error *error)
{
    char *path = mem_printf("%s/host", directory);
    char *host = describe_host(error);
    struct buffer noted = {0};
    const bool claimed =
        host && read_if_there(path, &noted, error) &&
        (strcmp(buffer_text(&noted), host) == 0 ||
         ((!noted.size || check_nothing_runs(database, path, buffer_text(&noted), error)) &&
          io_replace_file(path, host, strlen(host), 0600, error)));
    buffer_fini(&noted);
    free(host);
    free(path);
    return claimed;
}

bool disk_open(struct disk *disk, const char *state_dir, struct error *error)
{
    *disk = (struct disk){
        .directory = mem_printf("%s/store", state_dir), .folders = {-1, -1}, .ballast = -1};
    const bool is_new = access(disk->directory, F_OK) != 0;
    for (size_t i = 0; i < FOLDER_COUNT; i++)
        if (!open_entry(disk, folder_names[i], O_RDONLY | O_DIRECTORY, &disk->folders[i], error))
            return false;
    if ((is_new && !sync_parent(disk, error)) ||
        !database_open(&disk->database, disk->directory, error) ||
        !claim_for_host(&disk->database, disk->directory, error) ||
        !open_entry(disk, "ballast", O_RDWR | O_CREAT, &disk->ballast, error))
        return false;
    disk_sweep(disk, FOLDER_VALUES, is_in_use, &disk->database);
    return true;
}

void disk_close(struct disk *disk)
{
    database_close(&disk->database);
    for (size_t i = 0; i < FOLDER_COUNT; i++)
        io_close(&disk->folders[i]);
    io_close(&disk->ballast);
    vec_fini(&disk->made);
    vec_fini(&disk->discarded);
    free(disk->directory);
}

bool disk_begin(struct disk *disk, struct error *error)
{
    disk->made.count = 0;
    disk->discarded.count = 0;
    disk->shrink = false;
    disk->last_job = 0;
    return database_begin(&disk->database, error);
}

bool disk_commit(struct disk *disk, struct error *error)
{
    bool synced[FOLDER_COUNT] = {false};
    vec_each (&disk->made, file) {
        if (!synced[file->folder] && fsync(disk->folders[file->folder]) != 0)
            return file_failed(disk, *file, "sync", error);
        synced[file->folder] = true;
    }
    if (!database_commit(&disk->database, error))
        return false;
    /* Rows may share a value's file. */
    vec_each (&disk->discarded, file) {
        if (file->folder != FOLDER_VALUES || !is_in_use(&disk->database, file->name))
            remove_file(disk, *file);
    }
    if (disk->shrink)
        database_checkpoint(&disk->database, true);
    return true;
}

void disk_roll_back(struct disk *disk)
{
    database_roll_back(&disk->database);
    vec_each (&disk->made, file)
        remove_file(disk, *file);
}

bool disk_write_file(struct disk *disk, struct disk_file file, const struct store_bytes *pieces,
                     size_t count, struct error *error)
{
    int fd = open_file(disk, file, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return errno == EEXIST || file_failed(disk, file, "create", error);
    mem_check(vec_push(&disk->made, file));
    bool written = true;
    for (size_t i = 0; i < count && written; i++)
        written = io_write_all(fd, pieces[i].data, pieces[i].size);
    written = written && fdatasync(fd) == 0;
    io_close(&fd);
    return written || file_failed(disk, file, "write", error);
}

void disk_discard_file(struct disk *disk, struct disk_file file)
{
    if (file.name)
        mem_check(vec_push(&disk->discarded, file));
}

bool disk_may_hold(struct disk *disk, struct disk_file file, const struct store_bytes *pieces,
                   size_t count)
{
    struct arena arena = {0};
    struct span rest = {0};
    if (!disk_read_file(disk, file, &arena, &rest, NULL)) {
        arena_fini(&arena);
        return faccessat(disk->folders[file.folder], file_name(file).text, F_OK, 0) < 0 &&
               errno == ENOENT;
    }
    size_t matched = 0;
    for (; matched < count && pieces[matched].size <= rest.size; matched++) {
        const struct span piece = {pieces[matched].data, pieces[matched].size};
        if (!span_equal(piece, (struct span){rest.data, piece.size}))
            break;
        rest = (struct span){rest.data + piece.size, rest.size - piece.size};
    }
    arena_fini(&arena);
    return matched == count && rest.size == 0;
}

static bool read_whole(int fd, struct arena *arena, struct span *content)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    char *bytes = arena_alloc(arena, (size_t)status.st_size + 1);
    if (!bytes) {
        errno = ENOMEM;
        return false;
    }
    const ssize_t size = io_read_all(fd, bytes, (size_t)status.st_size);
    *content = (struct span){bytes, (size_t)size};
    return size >= 0;
}

bool disk_read_file(struct disk *disk, struct disk_file file, struct arena *arena,
                    struct span *content, struct error *error)
{
    int fd = open_file(disk, file, O_RDONLY);
    const bool read = fd >= 0 && read_whole(fd, arena, content);
    io_close(&fd);
    return read || file_failed(disk, file, "read", error);
}

void disk_sweep(struct disk *disk, enum folder folder, bool (*keep)(void *data, uint64_t name),
                void *data)
{
    char *path = mem_printf("%s/%s", disk->directory, folder_names[folder]);
    DIR *listing = opendir(path);
    free(path);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        const uint64_t name = strtoull(entry->d_name, NULL, 16);
        if (name && !keep(data, name))
            remove_file(disk, (struct disk_file){folder, name});
    }
    closedir(listing);
}

void disk_drop_ballast(struct disk *disk, enum ballast left)
{
    const off_t size = (off_t)(left * BALLAST_HALF_SIZE);
    if (lseek(disk->ballast, 0, SEEK_END) > size && ftruncate(disk->ballast, size) == 0)
        database_checkpoint(&disk->database, false);
}

bool disk_restore_ballast(struct disk *disk, struct error *error)
{
    const off_t whole = (off_t)(BALLAST_WHOLE * BALLAST_HALF_SIZE);
    const off_t size = lseek(disk->ballast, 0, SEEK_END);
    if (size >= whole)
        return true;
    /* Check the free space first: a posix_fallocate() that fails takes the last free bytes from
     * running commands for a moment. Some room must remain beside the ballast, or the next write
     * would fail and drop it again. */
    struct statvfs space;
    const uint64_t needed = (uint64_t)(whole - size) + BALLAST_HALF_SIZE / 4;
    int cause = ENOSPC;
    if (fstatvfs(disk->ballast, &space) != 0 || space.f_blocks == 0 ||
        (geteuid() == 0 ? space.f_bfree : space.f_bavail) * space.f_frsize >= needed)
        cause = posix_fallocate(disk->ballast, 0, whole);
    if (cause == ENOSPC)
        return error_set(error, ERROR_IO, "the disk that holds %s is full", disk->directory);
    return cause == 0 || error_system(error, cause, "cannot write %s/ballast", disk->directory);
}
