#include "files/files.h"

#include "base/macros.h"
#include "base/mem.h"
#include "config/config.h"
#include "store/store.h"

uint64_t *files_stored_bytes(struct files *files, uid_t uid)
{
    return &((struct map_entry *)mem_must(map_insert(&files->stored_bytes, MAP_ID(uid))))->number;
}

static void count_item(void *files, const struct store_item *item)
{
    struct stored_head head = {0};
    if (item->key.space == STORE_UP_TO_DATE && item->size >= sizeof head)
        memcpy(&head, item->value, sizeof head);
    *files_stored_bytes(files, item->key.owner) += item->size + logs_size(head.output);
}

struct files *files_create(const struct files_options *options, struct error *error)
{
    struct files *files = mem_new(struct files);
    files->options = *options;
    files->calls.runners = options->runners;
    if (!options->config->user_storage ||
        (store_scan(options->store, STORE_UP_TO_DATE, count_item, files, error) &&
         store_scan(options->store, STORE_INVENTORIES, count_item, files, error)))
        return files;
    files_destroy(files);
    return NULL;
}

void files_stop(struct files *files)
{
    files->calls.stopped = true;
}

void files_destroy(struct files *files)
{
    if (!files)
        return;
    step_calls_fini(&files->calls);
    record_cache_fini(&files->cache);
    map_fini(&files->stored_bytes);
    free(files);
}

struct verification {
    struct step_call call;
    size_t count;
    files_verified_fn *done;
    void *data;
};

static void on_verified(struct step_call *call, const struct step_answer *answer)
{
    struct verification *verification = container_of(call, struct verification, call);
    /* If no helper may run for the user, no command may either, and that will say why. */
    verification->done(verification->data, answer->was_run
                                               ? MIN(answer->head.changed, verification->count)
                                               : verification->count);
    free(verification);
}

struct verification *files_verify(struct files *files, uid_t uid, const struct fresh_file *expected,
                                  size_t count, files_verified_fn *done, void *data)
{
    struct verification *verification = mem_new(struct verification);
    *verification = (struct verification){
        {.uid = uid, .head.kind = STEP_VERIFY, .answered = on_verified}, count, done, data};
    struct buffer entries = {0};
    for (const struct fresh_file *file = expected; file < expected + count; file++) {
        if (file->since) {
            entry_append(&entries, &(struct file_entry){.kind = ENTRY_DEPENDENCY,
                                                        .name = file->path,
                                                        .print.stamp = file->since});
            continue;
        }
        const struct fingerprint print = {.content = file->content,
                                          .stamp = file->stamp,
                                          .flags = file->stamp ? FILE_STAMP_IS_SETTLED : 0};
        entry_append(&entries,
                     &(struct file_entry){.kind = ENTRY_NAMED, .name = file->path, .print = print});
    }
    step_call_send_list(&files->calls, &verification->call, &entries);
    return verification;
}

void files_abandon(struct verification *verification)
{
    (void)step_call_withdraw(&verification->call);
    free(verification);
}
