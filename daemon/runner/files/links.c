#include "runner/files/links.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/path.h"

/* Linux's own limit for one path. */
#define MOST_LINKS 40

struct link_search {
    struct file_step *step;
    const char *origin; /* the path that was asked about */
    struct map folders; /* that have been searched */
};

/* Replaces the first link along a normal path by its target. False if there is none. */
static bool follow_first(struct buffer *path, bool last_too)
{
    struct buffer next = {0};
    char target[PATH_MAX];
    ssize_t size = -1;
    struct span rest = {path->data, path->size};
    for (struct span name; size < 0 && path_next_name(&rest, &name) && (rest.size || last_too);) {
        mem_check(buffer_printf(&next, "/%.*s", (int)name.size, name.data));
        size = readlink(next.data, target, sizeof target - 1);
    }
    if (size >= 0) {
        target[size] = '\0';
        char *inside = mem_printf("./%.*s", (int)rest.size, rest.data);
        buffer_clear(path);
        mem_check(buffer_append(path, next.data, next.size) && path_follow(path, "..") &&
                  path_follow(path, target) && path_follow(path, inside));
        free(inside);
    }
    buffer_fini(&next);
    return size >= 0;
}

static void search_folder(struct link_search *search, const char *path, unsigned depth);

static void follow(struct link_search *search, const char *start, uint8_t kind, unsigned depth)
{
    struct buffer *answer = &search->step->remark;
    struct buffer path = {0};
    mem_check(buffer_append_text(&path, start));
    for (int i = 0; i < MOST_LINKS && follow_first(&path, kind != ENTRY_OUTPUT); i++) {
        entry_append(answer, &(struct file_entry){.kind = kind, .name = search->origin});
        entry_append(answer, &(struct file_entry){.kind = kind, .name = path.data});
    }
    if (kind == ENTRY_READ)
        search_folder(search, path.data, depth);
    buffer_fini(&path);
}

static void search_folder(struct link_search *search, const char *path, unsigned depth)
{
    if (depth == FOLDER_DEPTH_LIMIT || map_find(&search->folders, MAP_TEXT(path)))
        return;
    struct dirent **entries = NULL;
    const int count = scandir(path, &entries, NULL, NULL);
    file_reader_note(&search->step->session->reader, count < 0 ? errno : 0);
    if (count > 0)
        mem_must(map_insert(&search->folders, MAP_TEXT(path)));
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        const unsigned char type = entries[i]->d_type;
        if (type != DT_REG && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            !file_is_aside(name)) {
            char *inner = mem_printf("%s/%s", path[1] ? path : "", name);
            if (type == DT_DIR)
                search_folder(search, inner, depth + 1);
            else
                follow(search, inner, ENTRY_READ, depth + 1);
            free(inner);
        }
        free(entries[i]);
    }
    free((void *)entries);
}

void links_follow(struct file_step *step)
{
    struct link_search search = {.step = step};
    struct span rest = step->command;
    for (struct file_entry file; entry_next(&rest, &file);) {
        search.origin = file.name;
        follow(&search, file.name, file.kind, 0);
    }
    map_fini(&search.folders);
}
