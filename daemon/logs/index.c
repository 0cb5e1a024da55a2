/* Where each ended attempt's output lies. */
#include "base/mem.h"
#include "logs/logs.h"

struct log_entry logs_entry_of(const struct command *command)
{
    const struct attempt *attempt = command->attempt;
    struct log_entry entry = {
        .attempt = attempt->identity.attempt,
        .run = command->group->options.retries,
    };
    memcpy(entry.logs, attempt->logs, sizeof entry.logs);
    if (command->effect->wants_value)
        entry.flags |= LOG_IS_VALUE;
    if (entry.run > 0 || command->attempts > (attempt->handle ? 1 : 0))
        entry.flags |= LOG_SUPERSEDES;
    return entry;
}

void logs_index_append(const struct command *command)
{
    struct command_group *group = command->group;
    const struct log_entry entry = logs_entry_of(command);
    if (command_group_is_call(group) ||
        (output_is_silent(entry.logs) && !(entry.flags & LOG_SUPERSEDES)))
        return;
    const struct span path = span_of(command->effect->path);
    struct buffer body = {0};
    mem_check(buffer_append(&body, &entry, sizeof entry) &&
              buffer_append(&body, path.data, path.size));
    const struct history_entry record = {
        .kind = RECORD_LOG,
        .path = path,
        .body = {body.data, body.size},
    };
    history_append(group->commands->store, STORE_LAZY, group->options.job, &record, NULL, NULL);
    buffer_fini(&body);
    group->indexed = true;
    logs_changed(group->commands, group->options.job, LOG_INDEXED);
}

bool logs_index_parse(const struct history_record *record, struct log_entry *entry,
                      struct span *path)
{
    if (record->body.size < sizeof *entry)
        return false;
    memcpy(entry, record->body.data, sizeof *entry);
    *path = (struct span){record->body.data + sizeof *entry, record->body.size - sizeof *entry};
    return true;
}

/* ---- A task's output, long after it has ended ---- */

struct found_output {
    uint64_t instance;
    uint64_t sequence;
    struct runner_log log;
};

struct output_search {
    struct commands *commands;
    uint64_t job;
    char *path;
    VEC(struct found_output) found;
    command_path_fn *counts;
    command_output_fn *done;
    void *data;
};

static int by_instance_then_age(const void *left, const void *right)
{
    const struct found_output *a = left;
    const struct found_output *b = right;
    if (a->instance != b->instance)
        return a->instance < b->instance ? -1 : 1;
    return a->sequence < b->sequence ? -1 : a->sequence > b->sequence;
}

static void load_latest(struct output_search *search)
{
    const size_t count = search->found.count;
    struct found_output *found = search->found.items;
    if (count)
        qsort(found, count, sizeof *found, by_instance_then_age);
    struct runner_log *logs = mem_array(struct runner_log, count);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + 1 == count || found[i + 1].instance != found[i].instance)
            logs[kept++] = found[i].log;
    }
    output_load(search->commands, logs, kept, search->done, search->data);
    free(logs);
}

static void note_output(struct output_search *search, const struct history_record *record)
{
    struct log_entry entry;
    struct span path;
    if (!logs_index_parse(record, &entry, &path) || !search->counts(search->data, path))
        return;
    /* Past the task's own path there is nothing, or an instance's "[N]". */
    const size_t own = strlen(search->path);
    int64_t instance = 0;
    if (path.size != own &&
        (path.size < own + 3 ||
         !text_to_integer((struct span){path.data + own + 1, path.size - own - 2}, &instance)))
        return;
    mem_check(vec_push(&search->found, (struct found_output){(uint64_t)instance, record->sequence,
                                                             entry.logs[RUNNER_STDOUT]}));
}

static void search_on(struct output_search *search, uint64_t after);

static void page_read(void *data, const struct history_page *page, const struct error *error)
{
    struct output_search *search = data;
    const bool stopped = search->commands->stopped;
    for (size_t i = 0; !stopped && page && i < page->count; i++)
        note_output(search, &page->records[i]);
    if (!stopped && page && page->more) {
        search_on(search, page->last);
        return;
    }
    if (!stopped && page)
        load_latest(search);
    else if (!stopped)
        search->done(search->data, (struct value){0}, error);
    vec_fini(&search->found);
    free(search->path);
    free(search);
}

static void search_on(struct output_search *search, uint64_t after)
{
    const struct history_record_query query = {
        .job = search->job,
        .after = after,
        .kinds = RECORD_BIT(RECORD_LOG),
        .path = span_of(search->path),
    };
    history_read(search->commands->store, &query, page_read, search);
}

void commands_read_output(struct commands *commands, uint64_t job, const char *path,
                          command_path_fn *counts, command_output_fn *done, void *data)
{
    struct output_search *search = mem_new(struct output_search);
    *search = (struct output_search){.commands = commands,
                                     .job = job,
                                     .path = mem_text(path),
                                     .counts = counts,
                                     .done = done,
                                     .data = data};
    search_on(search, 0);
}
