#include "pool/quota.h"

#include "base/macros.h"
#include "base/mem.h"

#include <limits.h>
#include <stdio.h>

/* One line of /proc/self/mountinfo. */
struct mount {
    const char *inside; /* the folder of the file system that is mounted */
    const char *point;
    const char *type;
    const char *options;
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof(path), "%s/%s", folder, name);
    return fopen(path, "re");
}

/* Reads up to two numbers. What is missing or is no number, such as "max", reads as 0. */
static void read_numbers(const char *folder, const char *name, long long numbers[2])
{
    char text[64] = "";
    FILE *file = open_in(folder, name);
    if (file) {
        if (!fgets(text, sizeof(text), file))
            text[0] = '\0';
        (void)fclose(file);
    }
    char *rest;
    numbers[0] = strtoll(text, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static uint32_t folder_quota(const char *folder, bool unified)
{
    long long limit[2];
    read_numbers(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", limit);
    if (!unified) {
        long long period[2];
        read_numbers(folder, "cpu.cfs_period_us", period);
        limit[1] = period[0];
    }
    if (limit[0] <= 0 || limit[1] <= 0)
        return UINT32_MAX;
    return (uint32_t)MIN((limit[0] - 1) / limit[1] + 1, (long long)UINT32_MAX);
}

static bool names_cpu(const char *list)
{
    for (const char *at = list; (at = strstr(at, "cpu")) != NULL; at++)
        if ((at == list || at[-1] == ',') && (at[3] == ',' || at[3] == '\0'))
            return true;
    return false;
}

/* This process's place in the unified hierarchy or in that of the cpu controller; NULL if none. */
static char *own_cgroup(const char *root, bool unified)
{
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return NULL;
    char *line = NULL;
    size_t capacity = 0;
    char *found = NULL;
    while (!found && getline(&line, &capacity, file) > 0) {
        char *rest = line;
        (void)strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && (unified ? controllers[0] == '\0' : names_cpu(controllers)))
            found = mem_text(strsep(&rest, "\n"));
    }
    free(line);
    (void)fclose(file);
    return found;
}

static bool parse_mount(char *line, struct mount *mount)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    for (int skipped = 0; skipped < 3; skipped++)
        (void)strsep(&line, " ");
    mount->inside = strsep(&line, " ");
    mount->point = strsep(&line, " ");
    mount->type = strsep(&tail, " ");
    (void)strsep(&tail, " ");
    mount->options = strsep(&tail, "\n");
    return mount->point && mount->options;
}

static uint32_t mount_quota(const char *root, const struct mount *mount, bool unified)
{
    char *cgroup = own_cgroup(root, unified);
    if (!cgroup)
        return UINT32_MAX;
    /* A container mounts only its own part of the hierarchy. */
    size_t hidden = strcmp(mount->inside, "/") == 0 ? 0 : strlen(mount->inside);
    bool below = strncmp(cgroup, mount->inside, hidden) == 0 &&
                 (cgroup[hidden] == '/' || cgroup[hidden] == '\0');
    char *folder = mem_printf("%s%s%s/", root, mount->point, below ? cgroup + hidden : "");
    char *top = folder + strlen(root) + strlen(mount->point);
    uint32_t cpus = UINT32_MAX;
    for (char *slash; (slash = strrchr(top, '/')) != NULL;) {
        *slash = '\0';
        uint32_t here = folder_quota(folder, unified);
        cpus = MIN(cpus, here);
    }
    free(folder);
    free(cgroup);
    return cpus;
}

uint32_t quota_cpus(const char *root)
{
    uint32_t cpus = UINT32_MAX;
    FILE *file = open_in(root, "proc/self/mountinfo");
    if (!file)
        return cpus;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) > 0) {
        struct mount mount;
        if (!parse_mount(line, &mount))
            continue;
        bool unified = strcmp(mount.type, "cgroup2") == 0;
        if (unified || (strcmp(mount.type, "cgroup") == 0 && names_cpu(mount.options))) {
            uint32_t here = mount_quota(root, &mount, unified);
            cpus = MIN(cpus, here);
        }
    }
    free(line);
    (void)fclose(file);
    return cpus;
}
