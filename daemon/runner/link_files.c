/* A runner's files in the state directory: its spool, and its socket beside that. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "proto/address.h"
#include "runner/internal.h"

struct runner_path link_path(const struct runners *runners, const char *name, const char *suffix)
{
    struct runner_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s%s", runners->spool_dir, name, suffix);
    return path;
}

static int open_socket(const struct runners *runners, const char *name, bool listening)
{
    const struct runner_path path = link_path(runners, name, ".socket");
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && !(listening ? address_bind_path(fd, path.text) && listen(fd, SOMAXCONN) == 0
                               : address_connect_path(fd, path.text)))
        io_close(&fd);
    return fd;
}

/* A spool gets its name only when it is whole, so a crash here leaves nothing that looks damaged.
 */
bool link_files_create(const struct runners *runners, const char *name, int fds[2],
                       struct error *error)
{
    const struct runner_path draft = link_path(runners, name, ".new");
    fds[0] = spool_create(draft.text, error);
    if (fds[0] < 0)
        return false;
    fds[1] = open_socket(runners, name, true);
    if (fds[1] >= 0 && rename(draft.text, link_path(runners, name, ".spool").text) == 0)
        return true;
    const int cause = errno;
    (void)unlink(draft.text);
    link_files_remove(runners, name);
    io_close(&fds[0]);
    io_close(&fds[1]);
    errno = cause;
    return error_system(error, cause, "cannot make a runner's files in %s", runners->spool_dir);
}

void link_files_remove(const struct runners *runners, const char *name)
{
    (void)unlink(link_path(runners, name, ".socket").text);
    (void)unlink(link_path(runners, name, ".spool").text);
}

int link_files_connect(const struct runners *runners, const char *name)
{
    return open_socket(runners, name, false);
}

bool link_files_locked(const struct runners *runners, const char *name)
{
    int fd = open(link_path(runners, name, ".spool").text, O_RDONLY | O_CLOEXEC);
    /* When in doubt, as with no descriptor to spare, it is locked. */
    const bool locked = fd < 0 ? errno == EMFILE || errno == ENFILE || errno == ENOMEM
                               : flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    io_close(&fd);
    return locked;
}

static void keep_damaged(const struct runners *runners, const char *name, const void *bytes,
                         size_t size, unsigned damaged)
{
    const struct runner_path kept = link_path(runners, name, ".damaged");
    struct error error;
    if (access(kept.text, F_OK) != 0 && !io_replace_file(kept.text, bytes, size, 0600, &error))
        log_error("cannot keep a damaged spool file: %s", error.message);
    log_error("a spool file is damaged: %u of its %d records are lost, and the rest recovered; it "
              "is kept as %s",
              damaged, 2 * SPOOL_SLOTS, kept.text);
}

struct spool_contents *link_files_read(const struct runners *runners, const char *name,
                                       const struct spool_record *live, bool may_be_unsynced)
{
    char *bytes = mem_must(malloc(SPOOL_SIZE));
    int fd = open(link_path(runners, name, ".spool").text, O_RDONLY | O_CLOEXEC);
    const ssize_t got = fd < 0 ? 0 : io_read_at(fd, bytes, SPOOL_SIZE, 0);
    const size_t size = got > 0 ? (size_t)got : 0;
    io_close(&fd);
    struct spool_contents *contents = mem_new(struct spool_contents);
    spool_parse(bytes, size, live, contents);
    if (may_be_unsynced)
        contents->damaged = 0;
    if (contents->damaged)
        keep_damaged(runners, name, bytes, size, contents->damaged);
    free(bytes);
    return contents;
}

/* Its output reaches to the end of the file, or to where a later attempt's begins. */
static uint64_t salvage_size(const struct runners *runners, const struct spool_contents *contents,
                             const struct spool_record *start, enum runner_stream stream)
{
    const struct runner_log *log = &start->outcome.logs[stream];
    struct stat status;
    if (stat(runner_log_path(runners->log_dir, start->identity.job, log->file).text, &status) < 0)
        return 0;
    uint64_t end = (uint64_t)status.st_size;
    for (size_t slot = 0; slot < SPOOL_SLOTS; slot++) {
        const struct spool_record *later = &contents->slots[slot];
        if (later->serial > start->serial && later->outcome.logs[stream].file == log->file)
            end = MIN(end, later->outcome.logs[stream].offset);
    }
    return end > log->offset ? end - log->offset : 0;
}

void link_files_salvage(const struct runners *runners, const struct spool_contents *contents,
                        uint32_t slot, struct runner_outcome *outcome)
{
    const struct spool_record *start = &contents->slots[slot];
    *outcome = (struct runner_outcome){
        .end = RUNNER_LOST, .exit_code = -1, .started_unix_ns = start->outcome.started_unix_ns};
    (void)snprintf(outcome->message, sizeof outcome->message, "lost: %s",
                   contents->damaged ? "the spool file with the record of its end is damaged"
                                     : "its runner was killed");
    for (enum runner_stream i = 0; i < RUNNER_STREAMS; i++) {
        outcome->logs[i] = start->outcome.logs[i];
        outcome->logs[i].size = salvage_size(runners, contents, start, i);
        outcome->logs[i].checked = 0;
    }
}
