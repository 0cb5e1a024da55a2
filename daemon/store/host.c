#include "store/host.h"

#include <sys/utsname.h>

#include "base/io.h"
#include "base/mem.h"
#include "base/units.h"

/* The host's name and its machine id: machines made from one image often share an id, and unnamed
 * ones share a name. */
static char *describe_host(void)
{
    struct utsname system = {0};
    struct buffer id = {0};
    (void)uname(&system);
    (void)io_read_file("/etc/machine-id", KIB, &id, NULL);
    char *host = mem_printf("%s\n%s", system.nodename, buffer_text(&id));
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

bool host_claim(struct database *database, const char *directory, struct error *error)
{
    char *path = mem_printf("%s/host", directory);
    char *host = describe_host();
    struct buffer noted = {0};
    const bool known = io_read_file(path, KIB, &noted, NULL);
    const bool claimed =
        strcmp(buffer_text(&noted), host) == 0 ||
        ((!known || check_nothing_runs(database, path, buffer_text(&noted), error)) &&
         io_replace_file(path, host, strlen(host), 0600, error));
    buffer_fini(&noted);
    free(host);
    free(path);
    return claimed;
}
