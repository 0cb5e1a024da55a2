/* Forgetting takes many small transactions, so that each fits in the ballast's space and none keeps
 * other writes waiting. The first deletes the jobs' rows and lists them as forgotten. The rest
 * delete their records and give the freed pages back. */
#include "base/macros.h"
#include "base/units.h"
#include "store/history.h"
#include "store/operation.h"

/* How much one transaction deletes, with each record counted as at least ROW_OVERHEAD. */
#define STEP_BYTES (96 * KIB)
#define ROW_OVERHEAD 100

struct forgetting {
    struct store_operation operation;
    struct store *store;
    store_done_fn *done; /* called after the last transaction only */
    bool complete;
    size_t count; /* 0 after the first transaction */
    uint64_t jobs[];
};

static bool delete_row(struct database *database, uint64_t job, struct error *error)
{
    const struct parameter id = SQL_NUMBER(job);
    if (!database_run(database, SQL_JOB_DELETE, &id, 1, error))
        return false;
    return sqlite3_changes(database->connection) == 0 ||
           (database_run(database, SQL_HIGHEST_RAISE, &id, 1, error) &&
            database_run(database, SQL_FORGOTTEN_ADD, &id, 1, error));
}

static bool delete_some_records(struct disk *disk, uint64_t job, uint64_t *spent,
                                struct error *error)
{
    struct database *database = &disk->database;
    const struct parameter id = SQL_NUMBER(job);
    uint64_t last = 0;
    struct sql_query query = query_start(database, SQL_RECORDS_SIZES, &id, 1);
    while (*spent < STEP_BYTES && query_next(&query)) {
        last = query_number(&query, 0);
        disk_discard_file(disk, (struct disk_file){FOLDER_VALUES, query_number(&query, 1)});
        *spent += query_number(&query, 2) + ROW_OVERHEAD;
    }
    return query_finish(&query, error) &&
           database_run(database, SQL_RECORDS_DELETE, SQL_WITH(id, SQL_NUMBER(last)), error) &&
           (*spent >= STEP_BYTES || database_run(database, SQL_FORGOTTEN_DELETE, &id, 1, error));
}

static bool apply(struct store_operation *operation, struct disk *disk, struct error *error)
{
    struct forgetting *forgetting = container_of(operation, struct forgetting, operation);
    struct database *database = &disk->database;
    for (size_t i = 0; i < forgetting->count; i++)
        if (!delete_row(database, forgetting->jobs[i], error))
            return false;
    uint64_t job = 0;
    uint64_t spent = 0;
    do {
        if (!database_number(database, SQL_FORGOTTEN_FIRST, NULL, 0, &job, error) ||
            (job && !delete_some_records(disk, job, &spent, error)))
            return false;
    } while (job && spent < STEP_BYTES);
    uint64_t free_pages = 0;
    if (!database_run(database, SQL_VACUUM, NULL, 0, error) ||
        !database_number(database, SQL_FREE_PAGES, NULL, 0, &free_pages, error))
        return false;
    forgetting->complete = job == 0 && free_pages == 0;
    disk->shrink |= forgetting->complete && forgetting->done;
    return true;
}

static void finish(struct store_operation *operation, const struct error *error)
{
    struct forgetting *forgetting = container_of(operation, struct forgetting, operation);
    /* Once the rows are gone the jobs are forgotten, so a later error is not reported. The next
     * deletion tidies up what is left. */
    if (!error && !forgetting->complete)
        history_forget(forgetting->store, NULL, 0, forgetting->done, operation->data);
    else if (forgetting->done)
        forgetting->done(operation->data, forgetting->count ? error : NULL);
}

void history_forget(struct store *store, const uint64_t *jobs, size_t count, store_done_fn *done,
                    void *data)
{
    static const struct operation_type type = {apply, finish, .independent = true};
    struct forgetting *forgetting = store_add_write(
        store, &type, sizeof *forgetting + count * sizeof *jobs, STORE_FREEING, NULL, data);
    forgetting->store = store;
    forgetting->done = done;
    forgetting->count = count;
    for (size_t i = 0; i < count; i++)
        forgetting->jobs[i] = jobs[i];
}
