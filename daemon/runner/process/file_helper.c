/* A helper: does requests on its user's files, one at a time. */
#include "runner/process/roles.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "base/vec.h"
#include "runner/process/fingerprint.h"
#include "runner/shared/channel.h"
#include "runner/shared/message.h"

static const char *next_string(const char **rest)
{
    const char *string = *rest;
    *rest += strlen(string) + 1;
    return string;
}

static bool answer_hash(int socket, const struct channel_message *message)
{
    const char *rest = message->body;
    const char *end = rest + message->size;
    /* If it is missing, so are the files that are relative to it. */
    int directory = open(next_string(&rest), O_PATH | O_DIRECTORY | O_CLOEXEC);
    const int directory_error = errno;
    struct buffer prints = {0};
    while (rest < end) {
        struct runner_file file;
        memcpy(&file.known, rest, sizeof file.known);
        rest += sizeof file.known;
        file.path = next_string(&rest);
        const char *search = next_string(&rest);
        file.search = *search ? search + 1 : NULL;
        struct runner_fingerprint print = fingerprint_take(directory, &file, clock_wall());
        if (print.error == EBADF)
            print.error = directory_error;
        mem_check(buffer_append(&prints, &print, sizeof print));
    }
    io_close(&directory);
    const bool sent = channel_send_body(socket, MESSAGE_HASHED, prints.data, prints.size);
    buffer_fini(&prints);
    return sent;
}

/* Opens the path if it is a folder that can be read, else the nearest above it that is. */
static int open_folder(const char *path)
{
    char *copy = mem_text(path);
    int fd;
    char *slash;
    while ((fd = open(*copy ? copy : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 &&
           (slash = strrchr(copy, '/')))
        *slash = '\0';
    free(copy);
    return fd;
}

static bool answer_sync(int socket, const struct channel_message *message)
{
    struct error error = {0};
    VEC(dev_t) synced = {0};
    const char *rest = message->body;
    for (const char *end = rest + message->size; rest < end && !error.code;) {
        const char *path = next_string(&rest);
        int fd = open_folder(path);
        struct stat status = {0};
        const bool opened = fd >= 0 && fstat(fd, &status) == 0;
        bool done = false;
        vec_each (&synced, device)
            done |= *device == status.st_dev;
        if (!opened || (!done && syncfs(fd) < 0))
            error_format_system(&error, errno, "cannot sync the file system of %s", path);
        if (!done)
            mem_check(vec_push(&synced, status.st_dev));
        io_close(&fd);
    }
    vec_fini(&synced);
    return channel_send_text(socket, MESSAGE_SYNCED, error.message);
}

int file_helper_main(int socket)
{
    struct buffer inbox = {0};
    struct channel_message message;
    while (channel_receive(socket, &inbox, &message, 0) == CHANNEL_MESSAGE &&
           (message.type == MESSAGE_HASH ? answer_hash : answer_sync)(socket, &message)) {
    }
    buffer_fini(&inbox);
    return 0;
}
