#include "files/fresh.h"

#include "base/map.h"
#include "base/mem.h"
#include "config/config.h"
#include "files/declared.h"
#include "runner/file_request.h"
#include "store/store.h"

#include <errno.h>

enum {
    /* A success outlives its job, so its output is copied to the log folder of this one. */
    SUCCESSES_JOB = 0,
    CHECKS_PER_CORE = 2,
};

struct files {
    struct files_options options;
    struct list unchecked; /* those that wait for their turn to be checked */
    size_t checking;
    struct map stored_bytes; /* of successes, by uid: each user's have a quota to themselves */
    bool stopped;
};

/* As it is stored, with a print for each declared file. */
struct success {
    struct digest inputs;
    struct runner_log output[RUNNER_STREAMS];
    struct runner_fingerprint prints[];
};

/* Gets whether any print differed from the known one. */
typedef void hashed_fn(struct freshness *freshness, bool changed, const struct error *error);

struct freshness {
    struct files *files;
    void *data;
    uint64_t job;
    uid_t uid;
    const char *task;
    struct declared_files declared;

    struct list unchecked;
    bool forced;
    struct success *last; /* from the check until the first attempt */
    size_t last_size;
    uint64_t *changed_before; /* each file's `changed_ns` before the first attempt */
    struct digest inputs;     /* of the attempt that is being recorded */
    const struct runner_log *output;

    struct file_request *hashing;
    size_t first_hashed;
    hashed_fn *hashed;
};

static uint64_t *stored_bytes(struct files *files, uid_t uid)
{
    return &((struct map_entry *)mem_must(map_insert(&files->stored_bytes, MAP_ID(uid))))->number;
}

static void count_success(void *files, const struct store_item *item)
{
    struct success head;
    if (item->size < sizeof head)
        return;
    memcpy(&head, item->value, sizeof head);
    *stored_bytes(files, item->key.owner) += item->size + logs_size(head.output);
}

struct files *files_create(const struct files_options *options, struct error *error)
{
    struct files *files = mem_new(struct files);
    files->options = *options;
    if (!options->config->user_storage ||
        store_scan(options->store, STORE_UP_TO_DATE, count_success, files, error))
        return files;
    files_destroy(files);
    return NULL;
}

void files_stop(struct files *files)
{
    files->stopped = true;
}

void files_destroy(struct files *files)
{
    if (files)
        map_fini(&files->stored_bytes);
    free(files);
}

struct freshness *fresh_create(struct files *files, const struct fresh_command *command, void *data)
{
    struct freshness *freshness = mem_new(struct freshness);
    *freshness = (struct freshness){.files = files,
                                    .data = data,
                                    .job = command->job,
                                    .uid = command->uid,
                                    .task = command->task};
    declared_init(&freshness->declared, command);
    return freshness;
}

void fresh_destroy(struct freshness *freshness)
{
    if (!freshness)
        return;
    list_remove(&freshness->unchecked);
    declared_fini(&freshness->declared);
    free(freshness->last);
    free(freshness->changed_before);
    free(freshness);
}

static void on_hashed(void *data, const struct runner_fingerprint *prints, size_t count,
                      const struct error *error)
{
    struct freshness *freshness = data;
    freshness->hashing = NULL;
    if (freshness->files->stopped)
        return;
    const bool changed =
        !error && declared_update(&freshness->declared, freshness->first_hashed, prints, count);
    freshness->hashed(freshness, changed, error);
}

/* Brings the prints of the files from `first` up to `end` up to date. */
static void hash(struct freshness *freshness, size_t first, size_t end, hashed_fn *hashed)
{
    const struct declared_files *declared = &freshness->declared;
    freshness->first_hashed = first;
    freshness->hashed = hashed;
    freshness->hashing =
        runners_hash(freshness->files->options.runners, freshness->uid, declared->directory,
                     declared->all.items + first, end - first, on_hashed, freshness);
}

static struct store_key success_key(const struct freshness *freshness)
{
    const struct digest *key = &freshness->declared.key;
    return (struct store_key){STORE_UP_TO_DATE, freshness->uid, key, sizeof *key};
}

static size_t success_size(const struct freshness *freshness)
{
    return sizeof(struct success) +
           freshness->declared.all.count * sizeof(struct runner_fingerprint);
}

static void store_success(const struct freshness *freshness, struct digest inputs,
                          const struct runner_log output[RUNNER_STREAMS])
{
    const size_t size = success_size(freshness);
    struct success *success = mem_must(calloc(1, size));
    success->inputs = inputs;
    memcpy(success->output, output, sizeof success->output);
    for (size_t i = 0; i < freshness->declared.all.count; i++)
        success->prints[i] = freshness->declared.all.items[i].known;
    store_put(freshness->files->options.store, STORE_LAZY, success_key(freshness),
              (struct store_bytes){success, size, free, success}, NULL, NULL);
}

/* ---- Before it is queued ---- */

static void on_last_success(void *data, const struct store_item *item, const struct error *error);

static void begin_checks(struct files *files)
{
    struct freshness *freshness;
    while (files->checking < CHECKS_PER_CORE * files->options.cores &&
           (freshness = list_pop_front(&files->unchecked, struct freshness, unchecked))) {
        files->checking++;
        store_get(files->options.store, success_key(freshness), on_last_success, freshness);
    }
}

static void end_check(void *data, const struct runner_log *output)
{
    const struct freshness *freshness = data;
    freshness->files->checking--;
    begin_checks(freshness->files);
    freshness->files->options.hooks->checked(freshness->data, output);
}

static void compare(struct freshness *freshness, bool changed, const struct error *error)
{
    const struct declared_files *declared = &freshness->declared;
    const struct success *last = freshness->last;
    bool same = !error && digest_equal(declared_inputs(declared), last->inputs);
    for (size_t i = declared->first_write; same && i < declared->all.count; i++) {
        const struct runner_fingerprint *now = &declared->all.items[i].known;
        same = !now->error && memcmp(now->digest, last->prints[i].digest, RUNNER_DIGEST_SIZE) == 0;
    }
    if (!same) {
        end_check(freshness, NULL);
        return;
    }
    /* Only the files' times have changed. With the new ones, the next check need not read them. */
    if (changed)
        store_success(freshness, last->inputs, last->output);
    logs_copy(freshness->files->options.logs, last->output, freshness->job, end_check, freshness);
}

static void on_last_success(void *data, const struct store_item *item, const struct error *error)
{
    (void)error;
    struct freshness *freshness = data;
    if (freshness->files->stopped)
        return;
    if (item && item->size >= sizeof(struct success)) {
        freshness->last = mem_copy(item->value, item->size);
        freshness->last_size = item->size;
    }
    if (!freshness->last || freshness->last_size != success_size(freshness) || freshness->forced) {
        end_check(freshness, NULL);
        return;
    }
    const size_t count = freshness->declared.all.count;
    (void)declared_update(&freshness->declared, 0, freshness->last->prints, count);
    hash(freshness, 0, count, compare);
}

void fresh_check(struct freshness *freshness, bool forced)
{
    freshness->forced = forced;
    list_push_back(&freshness->files->unchecked, &freshness->unchecked);
    begin_checks(freshness->files);
}

bool fresh_interrupt(struct freshness *freshness)
{
    if (list_linked(&freshness->unchecked)) {
        list_remove(&freshness->unchecked);
        return true;
    }
    if (!freshness->hashing) {
        freshness->forced = true; /* so that a check which waits for the store goes no further */
        return false;
    }
    file_request_abandon(freshness->hashing);
    freshness->hashing = NULL;
    if (freshness->hashed == compare) {
        freshness->files->checking--;
        begin_checks(freshness->files);
    }
    return true;
}

/* ---- Before each attempt ---- */

static void warn_of_unreadable(const struct freshness *freshness)
{
    const struct runner_file *file = declared_unreadable(&freshness->declared);
    if (!file)
        return;
    char *text = mem_printf("%s will run again next time, as it \"reads\" '%s': %s%s",
                            freshness->task, file->path, strerror((int)file->known.error),
                            strpbrk(file->path, "*?") ? " (patterns are not expanded)" : "");
    freshness->files->options.hooks->notice(freshness->data, text);
    free(text);
}

static void on_inputs_hashed(struct freshness *freshness, bool changed, const struct error *error)
{
    (void)changed;
    const struct declared_files *declared = &freshness->declared;
    if (!freshness->changed_before) {
        freshness->changed_before = mem_array(uint64_t, declared->all.count);
        for (size_t i = 0; !error && i < declared->all.count; i++)
            freshness->changed_before[i] = declared->all.items[i].known.changed_ns;
        if (!error)
            warn_of_unreadable(freshness);
    }
    freshness->files->options.hooks->prepared(freshness->data, error ? (struct digest){0}
                                                                     : declared_inputs(declared));
}

void fresh_prepare(struct freshness *freshness)
{
    struct files *files = freshness->files;
    const struct declared_files *declared = &freshness->declared;
    store_delete(files->options.store, freshness->last ? STORE_INSISTENT : STORE_LAZY,
                 success_key(freshness), NULL, NULL);
    if (freshness->last) {
        uint64_t *stored = stored_bytes(files, freshness->uid);
        *stored -= MIN(*stored, freshness->last_size + logs_size(freshness->last->output));
        logs_remove_copies(files->options.logs, freshness->last->output);
        free(freshness->last);
        freshness->last = NULL;
    }
    hash(freshness, 0, freshness->changed_before ? declared->first_write : declared->all.count,
         on_inputs_hashed);
}

/* ---- After an attempt has exited with 0 ---- */

static bool check_written(const struct freshness *freshness, size_t index, struct error *error)
{
    const struct runner_file *file = &freshness->declared.all.items[index];
    const bool untouched = freshness->changed_before && file->known.changed_ns &&
                           freshness->changed_before[index] == file->known.changed_ns;
    if (!untouched && file->known.error != ENOENT && file->known.error != ENOTDIR)
        return true;
    return error_set(
        error, ERROR_FAILED, "did not write '%s', which it declares in \"writes\"%s", file->path,
        untouched ? ": that file is from before (if it is meant to stay, touch it)" : "");
}

static bool charge_quota(const struct freshness *freshness)
{
    const struct files_options *options = &freshness->files->options;
    const uint64_t size = success_size(freshness) + logs_size(freshness->output);
    uint64_t *stored = stored_bytes(freshness->files, freshness->uid);
    if (options->config->user_storage && *stored + size > options->config->user_storage) {
        options->hooks->notice(freshness->data,
                               "a command will run again even if it is up to date: the output kept "
                               "for skipping yours would pass user-storage");
        return false;
    }
    *stored += size;
    return true;
}

static void end_record(void *data, const struct runner_log *copies)
{
    const struct freshness *freshness = data;
    if (copies)
        store_success(freshness, freshness->inputs, copies);
    freshness->files->options.hooks->recorded(freshness->data, NULL);
}

static void on_writes_hashed(struct freshness *freshness, bool changed, const struct error *error)
{
    (void)changed;
    const struct declared_files *declared = &freshness->declared;
    bool comparable = !digest_equal(freshness->inputs, (struct digest){0});
    struct error unwritten;
    for (size_t i = declared->first_write; !error && i < declared->all.count; i++) {
        comparable &= !declared->all.items[i].known.error;
        if (!check_written(freshness, i, &unwritten))
            error = &unwritten;
    }
    if (error)
        freshness->files->options.hooks->recorded(freshness->data, error);
    else if (comparable && charge_quota(freshness))
        logs_copy(freshness->files->options.logs, freshness->output, SUCCESSES_JOB, end_record,
                  freshness);
    else
        end_record(freshness, NULL);
}

void fresh_record(struct freshness *freshness, struct digest inputs,
                  const struct runner_log output[RUNNER_STREAMS])
{
    freshness->inputs = inputs;
    freshness->output = output;
    hash(freshness, freshness->declared.first_write, freshness->declared.all.count,
         on_writes_hashed);
}
