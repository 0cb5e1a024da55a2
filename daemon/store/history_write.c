#include "base/mem.h"
#include "store/history.h"
#include "store/operation.h"
#include "store/payload.h"

struct history_write {
    struct store_operation operation;
    struct history_job job;
    struct span key;
    uint64_t created_id;

    enum record_kind kind;
    struct span path;
    struct span body;
    struct payload payload;

    history_created_fn *created;
    store_done_fn *done;
    void *data;
    char copies[]; /* of the summary, the key, the path and the body */
};

static struct span copy_span(char **next, struct span span)
{
    const struct span copy = {*next, span.size};
    if (span.size)
        *next = mempcpy(*next, span.data, span.size);
    return copy;
}

/* `entry` may be NULL. */
static struct history_write *write_create(const struct history_job *job, struct span key,
                                          const struct history_entry *entry)
{
    const size_t copied =
        job->summary.size + key.size + (entry ? entry->path.size + entry->body.size : 0);
    struct history_write *write = mem_must(malloc(sizeof *write + copied));
    char *next = write->copies;
    *write = (struct history_write){.job = *job};
    write->job.summary = copy_span(&next, job->summary);
    write->key = copy_span(&next, key);
    if (entry) {
        write->kind = entry->kind;
        write->path = copy_span(&next, entry->path);
        write->body = copy_span(&next, entry->body);
        payload_init(&write->payload, entry->payload, entry->piece_count);
    }
    return write;
}

static void finish(struct store_operation *operation, const struct error *error)
{
    struct history_write *write = container_of(operation, struct history_write, operation);
    payload_fini(&write->payload);
    if (write->created)
        write->created(write->data, write->created_id, error);
    if (write->done)
        write->done(write->data, error);
    free(write);
}

static void submit(struct store *store, struct history_write *write,
                   const struct operation_type *type, enum store_mode mode, store_done_fn *done,
                   void *data)
{
    write->operation = (struct store_operation){.type = type, .mode = mode};
    write->done = done;
    write->data = data;
    store_submit(store, &write->operation);
}

bool history_find_last_record(struct disk *disk, uint64_t job, struct error *error)
{
    if (disk->last_job == job)
        return true;
    disk->last_job = job;
    return database_number(&disk->database, SQL_RECORD_LAST, SQL_WITH(SQL_NUMBER(job)),
                           &disk->last_sequence, error);
}

static bool apply_append(struct store_operation *operation, struct disk *disk, struct error *error)
{
    const struct history_write *write = container_of(operation, struct history_write, operation);
    if (!history_find_last_record(disk, write->job.id, error))
        return false;
    disk->last_sequence++;
    struct parameter row[9] = {
        SQL_NUMBER(write->job.id), SQL_NUMBER(disk->last_sequence),
        SQL_NUMBER(write->kind),   SQL_BYTES(write->path),
        SQL_BYTES(write->body),    SQL_NUMBER(payload_checksum(write->body)),
    };
    return payload_write(&write->payload, disk, &row[6], error) &&
           database_run(&disk->database, SQL_RECORD_INSERT, row, COUNT_OF(row), error);
}

void history_append(struct store *store, enum store_mode mode, uint64_t job,
                    const struct history_entry *entry, store_done_fn *done, void *data)
{
    static const struct operation_type type = {.apply = apply_append, .finish = finish};
    const struct history_job row = {.id = job};
    submit(store, write_create(&row, (struct span){0}, entry), &type, mode, done, data);
}

static bool apply_create(struct store_operation *operation, struct disk *disk, struct error *error)
{
    struct history_write *write = container_of(operation, struct history_write, operation);
    const struct history_job *job = &write->job;
    const struct parameter key = write->key.size ? SQL_BYTES(write->key) : SQL_NULL;
    if (!database_run(&disk->database, SQL_JOB_INSERT,
                      SQL_WITH(SQL_NUMBER(job->id), SQL_NUMBER(job->owner), key,
                               SQL_NUMBER(job->state), SQL_NUMBER(job->ended),
                               SQL_NUMBER(job->bytes), SQL_BYTES(job->summary)),
                      error))
        return false;
    if (sqlite3_changes(disk->database.connection) == 0)
        return database_number(&disk->database, SQL_JOB_BY_KEY,
                               SQL_WITH(key, SQL_NUMBER(job->owner), SQL_NUMBER(1)),
                               &write->created_id, error);
    write->created_id = job->id;
    disk->last_job = job->id;
    disk->last_sequence = 0;
    return apply_append(operation, disk, error);
}

void history_create(struct store *store, const struct history_job *job, struct span key,
                    const struct history_entry *entry, history_created_fn *created, void *data)
{
    static const struct operation_type type = {.apply = apply_create, .finish = finish};
    struct history_write *write = write_create(job, key, entry);
    write->created = created;
    submit(store, write, &type, STORE_REFUSABLE, NULL, data);
}

static bool apply_update(struct store_operation *operation, struct disk *disk, struct error *error)
{
    const struct history_job *job = &container_of(operation, struct history_write, operation)->job;
    return database_run(&disk->database, SQL_JOB_UPDATE,
                        SQL_WITH(SQL_NUMBER(job->state), SQL_NUMBER(job->ended),
                                 SQL_NUMBER(job->bytes), SQL_BYTES(job->summary),
                                 SQL_NUMBER(job->id)),
                        error);
}

void history_update(struct store *store, enum store_mode mode, const struct history_job *job,
                    store_done_fn *done, void *data)
{
    static const struct operation_type type = {.apply = apply_update, .finish = finish};
    submit(store, write_create(job, (struct span){0}, NULL), &type, mode, done, data);
}
