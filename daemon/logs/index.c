/* Each job's index: the records that say where its ended attempts' output lies. */
#include "logs/index.h"

#include "base/buffer.h"
#include "base/mem.h"
#include "base/vec.h"

struct logs *logs_create(uv_loop_t *loop, const struct config *config, struct store *store,
                         struct runners *runners)
{
    struct logs *logs = mem_new(struct logs);
    *logs = (struct logs){.loop = loop,
                          .config = config,
                          .store = store,
                          .runners = runners,
                          .folder = mem_text(runners_log_dir(runners))};
    return logs;
}

void logs_destroy(struct logs *logs)
{
    logs_drop_postponed(logs);
    map_fini(&logs->jobs);
    free(logs->folder);
    free(logs);
}

struct job_log *job_log_open(struct logs *logs, uint64_t job, bool is_new)
{
    struct job_log *log = map_get(&logs->jobs, MAP_ID(job));
    if (!log) {
        log = mem_new(struct job_log);
        *log = (struct job_log){.logs = logs, .job = job, .appended = !is_new};
        mem_check(map_put(&logs->jobs, MAP_ID(job), log));
    }
    log->references++;
    return log;
}

void job_log_close(struct job_log *log)
{
    if (--log->references == 0)
        free(map_remove(&log->logs->jobs, MAP_ID(log->job)));
}

void job_log_follow(struct job_log *log, struct log_source *source)
{
    list_push_back(&log->sources, &source->link);
}

void job_log_append(struct job_log *log, struct log_source *source)
{
    const struct log_entry *entry = &source->entry;
    list_remove(&source->link);
    if (!logs_size(entry->logs) && !(entry->flags & LOG_SUPERSEDES))
        return;
    const struct span path = span_of(source->path);
    struct buffer body = {0};
    mem_check(buffer_append(&body, entry, sizeof *entry) &&
              buffer_append(&body, path.data, path.size));
    const struct history_entry record = {
        .kind = RECORD_LOG, .path = path, .body = {body.data, body.size}};
    history_append(log->logs->store, STORE_LAZY, log->job, &record, NULL, NULL);
    buffer_fini(&body);
    log->appended++;
    job_log_grew(log);
}

bool log_index_parse(const struct history_record *record, struct log_entry *entry,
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
    struct logs *logs;
    uint64_t job;
    char *path;
    VEC(struct found_output) found;
    bool (*counts)(void *data, struct span path);
    log_value_fn *done;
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
    logs_load(search->logs, logs, kept, search->done, search->data);
    free(logs);
}

static void note_output(struct output_search *search, const struct history_record *record)
{
    struct log_entry entry;
    struct span path;
    if (!log_index_parse(record, &entry, &path) || !search->counts(search->data, path))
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
    const bool stopped = search->logs->stopped;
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
    history_read(search->logs->store, &query, page_read, search);
}

static void on_entries_stored(void *data, const struct error *error)
{
    struct output_search *search = data;
    if (error || search->logs->stopped)
        page_read(search, NULL, error);
    else
        search_on(search, 0);
}

/* While the disk is full, a read would miss an entry that waits for room, and take the task for
 * one that printed nothing. */
void logs_load_task(struct logs *logs, uint64_t job, const char *path,
                    bool (*counts)(void *data, struct span path), log_value_fn *done, void *data)
{
    struct output_search *search = mem_new(struct output_search);
    *search = (struct output_search){logs, job, mem_text(path), {0}, counts, done, data};
    store_barrier(logs->store, on_entries_stored, search);
}
