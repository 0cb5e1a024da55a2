#include "pool/cgroup.h"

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

void cgroup_read_numbers(const char *folder, const char *name, long long numbers[2])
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

static bool is_listed(const char *controller, const char *list)
{
    const size_t size = strlen(controller);
    for (const char *at = list; (at = strstr(at, controller)) != NULL; at++)
        if ((at == list || at[-1] == ',') && (at[size] == ',' || at[size] == '\0'))
            return true;
    return false;
}

/* This process's place in the unified hierarchy or in that of the controller; NULL if none. */
static char *own_cgroup(const char *root, const char *controller, bool unified)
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
        if (rest && (unified ? controllers[0] == '\0' : is_listed(controller, controllers)))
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

static void visit_mount(const char *root, const char *controller, const struct mount *mount,
                        cgroup_visit_fn *visit, void *context)
{
    const bool unified = strcmp(mount->type, "cgroup2") == 0;
    if (!unified && (strcmp(mount->type, "cgroup") != 0 || !is_listed(controller, mount->options)))
        return;
    char *cgroup = own_cgroup(root, controller, unified);
    if (!cgroup)
        return;
    /* A container mounts only its own part of the hierarchy. */
    size_t hidden = strcmp(mount->inside, "/") == 0 ? 0 : strlen(mount->inside);
    bool below = strncmp(cgroup, mount->inside, hidden) == 0 &&
                 (cgroup[hidden] == '/' || cgroup[hidden] == '\0');
    char *folder = mem_printf("%s%s%s/", root, mount->point, below ? cgroup + hidden : "");
    char *top = folder + strlen(root) + strlen(mount->point);
    for (char *slash; (slash = strrchr(top, '/')) != NULL;) {
        *slash = '\0';
        visit(context, folder, unified);
    }
    free(folder);
    free(cgroup);
}

void cgroup_visit(const char *root, const char *controller, cgroup_visit_fn *visit, void *context)
{
    FILE *file = open_in(root, "proc/self/mountinfo");
    if (!file)
        return;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) > 0) {
        struct mount mount;
        if (parse_mount(line, &mount))
            visit_mount(root, controller, &mount, visit, context);
    }
    free(line);
    (void)fclose(file);
}
