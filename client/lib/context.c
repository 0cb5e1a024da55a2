/* What a job's commands inherit from the process that submits it. */
#include "base/io.h"
#include "client/lib/client.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static bool add_directory(Wire__Context *context, struct arena *arena, struct error *error)
{
    char path[PATH_MAX];
    if (!getcwd(path, sizeof path))
        return error_system(error, errno, "can't find the current directory");
    context->directory = wire_text(arena_text(arena, path));
    return context->directory.data || error_no_memory(error);
}

static bool add_environment(Wire__Context *context, struct arena *arena, struct error *error)
{
    size_t size = 0;
    for (char **entry = environ; entry && *entry; entry++)
        size += strlen(*entry) + 1;
    char *at = arena_alloc(arena, size + 1);
    if (!at)
        return error_no_memory(error);
    context->environment = (ProtobufCBinaryData){size, (uint8_t *)at};
    for (char **entry = environ; entry && *entry; entry++)
        at = stpcpy(at, *entry) + 1;
    return true;
}

/* umask(2) can only be read by changing it, which the caller's other threads would notice. */
static bool add_umask(Wire__Context *context, struct error *error)
{
    static const char path[] = "/proc/self/status";
    static const char label[] = "\nUmask:";
    char status[256] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    const bool was_read = fd >= 0 && io_read_all(fd, status, sizeof status - 1) >= 0;
    io_close(&fd);
    const char *line = strstr(status, label);
    if (!line)
        return error_system(error, was_read ? ENODATA : errno, "can't read the umask in %s", path);
    context->umask = (uint32_t)strtoul(line + strlen(label), NULL, 8);
    return true;
}

static bool add_limits(Wire__Context *context, struct arena *arena, struct error *error)
{
    Wire__ResourceLimit *limits = arena_array(arena, Wire__ResourceLimit, RLIM_NLIMITS);
    context->limits = arena_array(arena, Wire__ResourceLimit *, RLIM_NLIMITS);
    if (!limits || !context->limits)
        return error_no_memory(error);
    for (unsigned resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit current;
        if (getrlimit(resource, &current) != 0)
            continue;
        Wire__ResourceLimit *limit = &limits[resource];
        wire__resource_limit__init(limit);
        limit->resource = resource;
        limit->soft = current.rlim_cur;
        limit->hard = current.rlim_max;
        context->limits[context->n_limits++] = limit;
    }
    context->nice = getpriority(PRIO_PROCESS, 0);
    return true;
}

bool client_context(tl_client *client, const tl_options *options, Wire__Context **result,
                    struct error *error)
{
    const bool remote = link_is_remote(client->link);
    *result = NULL;
    if (remote && !options->send_env)
        return true;
    struct arena *arena = &client->scratch;
    Wire__Context *context = arena_new(arena, Wire__Context);
    if (!context)
        return error_no_memory(error);
    wire__context__init(context);
    context->login_environment = options->clean_env;
    *result = context;
    return add_directory(context, arena, error) && add_umask(context, error) &&
           (options->clean_env || add_environment(context, arena, error)) &&
           (remote || add_limits(context, arena, error));
}
