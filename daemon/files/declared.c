#include "files/declared.h"

#include "base/mem.h"

static void add_string(struct buffer *out, const char *text, size_t size)
{
    mem_check(buffer_append(out, text, size) && buffer_append(out, "", 1));
}

static void digest_strings(struct digest *digest, struct runner_strings strings)
{
    digest_add(digest, strings.size ? strings.bytes : "", strings.size);
}

/* Lists the paths from `at` up to offset `end` of the strings, and returns where they end. */
static const char *list_paths(struct declared_files *files, const char *at, size_t end,
                              const char *search)
{
    for (; at < files->strings.data + end; at += strlen(at) + 1)
        mem_check(vec_push(&files->all, (struct runner_file){.path = at, .search = search}));
    return at;
}

void declared_init(struct declared_files *files, const struct fresh_command *command)
{
    *files = (struct declared_files){0};
    digest_add(&files->key, command->directory, strlen(command->directory) + 1);
    digest_strings(&files->key, command->writes);
    digest_strings(&files->command, command->argv);
    digest_strings(&files->command, command->variables);
    digest_strings(&files->command, command->reads);
    if (command->input.data)
        digest_add(&files->command, command->input.data, command->input.size);

    struct buffer *strings = &files->strings;
    const char *search = command->search ? command->search : "/bin:/usr/bin";
    add_string(strings, command->directory, strlen(command->directory));
    add_string(strings, search, strlen(search));
    add_string(strings, command->argv.bytes, strlen(command->argv.bytes));
    if (command->script) {
        /* Its first word too. If that is no program, it is missing every time, which matches. */
        const char *word = command->script + strspn(command->script, " \t\n");
        add_string(strings, word, strcspn(word, " \t\n;&|<>()"));
    }
    const size_t programs_end = strings->size;
    mem_check(buffer_append(strings, command->reads.bytes, command->reads.size) &&
              buffer_append(strings, command->writes.bytes, command->writes.size));

    files->directory = strings->data;
    search = files->directory + strlen(files->directory) + 1;
    const char *at = list_paths(files, search + strlen(search) + 1, programs_end, search);
    files->first_read = files->all.count;
    at = list_paths(files, at, programs_end + command->reads.size, NULL);
    files->first_write = files->all.count;
    (void)list_paths(files, at, strings->size, NULL);
}

void declared_fini(struct declared_files *files)
{
    vec_fini(&files->all);
    buffer_fini(&files->strings);
}

bool declared_update(struct declared_files *files, size_t first,
                     const struct runner_fingerprint *prints, size_t count)
{
    bool changed = false;
    for (size_t i = 0; i < count; i++) {
        struct runner_fingerprint *known = &files->all.items[first + i].known;
        changed |= memcmp(known, &prints[i], sizeof *known) != 0;
        *known = prints[i];
    }
    return changed;
}

const struct runner_file *declared_unreadable(const struct declared_files *files)
{
    for (size_t i = files->first_read; i < files->first_write; i++) {
        if (files->all.items[i].known.error)
            return &files->all.items[i];
    }
    return NULL;
}

struct digest declared_inputs(const struct declared_files *files)
{
    if (declared_unreadable(files))
        return (struct digest){0};
    struct digest digest = files->command;
    for (size_t i = 0; i < files->first_write; i++)
        digest_add(&digest, files->all.items[i].known.digest, RUNNER_DIGEST_SIZE);
    return digest;
}
