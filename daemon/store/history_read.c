#include <inttypes.h>

#include "base/mem.h"
#include "base/units.h"
#include "store/history.h"
#include "store/operation.h"
#include "store/payload.h"

/* A page ends at the first of these, so that no read keeps a commit or the loop waiting long. */
#define PAGE_RECORDS 512
#define PAGE_ROWS_SEEN 4096
#define PAGE_BYTES (4 * MIB)

/* As RECORD_COLUMNS in schema.c. */
enum {
    COLUMN_SEQUENCE,
    COLUMN_KIND,
    COLUMN_PATH,
    COLUMN_BODY,
    COLUMN_BODY_SUM,
    COLUMN_PAYLOAD
};

static bool keep_bytes(struct arena *arena, struct span *bytes, struct error *error)
{
    bytes->data = arena_copy(arena, bytes->data, bytes->size);
    return bytes->data || error_no_memory(error);
}

struct jobs_read {
    struct store_operation operation;
    struct history_job_query query;
    VEC(struct history_job) jobs;
    history_jobs_fn *found;
};

static bool apply_jobs(struct store_operation *operation, struct disk *disk, struct error *error)
{
    static const enum statement statements[] = {
        [HISTORY_BY_ID] = SQL_JOB_BY_ID,
        [HISTORY_BY_KEY] = SQL_JOB_BY_KEY,
        [HISTORY_OF_OWNER] = SQL_JOBS_OF_OWNER,
        [HISTORY_OF_ALL] = SQL_JOBS_OF_ALL,
        [HISTORY_UNFINISHED] = SQL_JOBS_UNFINISHED,
        [HISTORY_CURRENT] = SQL_JOBS_CURRENT,
        [HISTORY_FINISHED] = SQL_JOBS_FINISHED,
    };
    struct jobs_read *read = container_of(operation, struct jobs_read, operation);
    const struct parameter start = read->query.which == HISTORY_BY_KEY
                                       ? SQL_BYTES(read->query.key)
                                       : SQL_NUMBER(MIN(read->query.id, (uint64_t)INT64_MAX));
    struct sql_query query =
        query_start(&disk->database, statements[read->query.which],
                    SQL_WITH(start, SQL_NUMBER(read->query.owner), SQL_NUMBER(read->query.limit)));
    bool kept = true;
    while (kept && query_next(&query)) {
        struct history_job job = {.id = query_number(&query, 0),
                                  .owner = (uid_t)query_number(&query, 1),
                                  .state = (uint32_t)query_number(&query, 2),
                                  .ended = query_number(&query, 3),
                                  .bytes = query_number(&query, 4),
                                  .summary = query_bytes(&query, 5)};
        kept = keep_bytes(&operation->arena, &job.summary, error) &&
               (vec_push(&read->jobs, job) || error_no_memory(error));
    }
    return query_finish(&query, error) && kept;
}

static void finish_jobs(struct store_operation *operation, const struct error *error)
{
    struct jobs_read *read = container_of(operation, struct jobs_read, operation);
    read->found(operation->data, read->jobs.items, error ? 0 : read->jobs.count, error);
    vec_fini(&read->jobs);
}

void history_read_jobs(struct store *store, const struct history_job_query *query,
                       history_jobs_fn *found, void *data)
{
    static const struct operation_type type = {.apply = apply_jobs, .finish = finish_jobs};
    struct jobs_read *read = store_add_read(store, &type, sizeof *read, data);
    read->query = *query;
    read->found = found;
}

struct records_read {
    struct store_operation operation;
    struct history_record_query query;
    VEC(struct history_record) records;
    struct history_page page;
    history_page_fn *found;
    char path[];
};

static bool keep_record(struct records_read *read, struct disk *disk, const struct sql_query *query,
                        struct error *error)
{
    struct history_record record = {.sequence = query_number(query, COLUMN_SEQUENCE),
                                    .kind = (enum record_kind)query_number(query, COLUMN_KIND),
                                    .body = query_bytes(query, COLUMN_BODY)};
    if (payload_checksum(record.body) != query_number(query, COLUMN_BODY_SUM))
        return error_set(error, ERROR_DAMAGED,
                         "a record of job %" PRIu64 " in %s is damaged: it fails its checksum",
                         read->query.job, disk->database.path);
    struct arena *arena = &read->operation.arena;
    return keep_bytes(arena, &record.body, error) &&
           (!read->query.payloads ||
            payload_read(disk, query, COLUMN_PAYLOAD, arena, &record.payload, error)) &&
           (vec_push(&read->records, record) || error_no_memory(error));
}

static bool apply_records(struct store_operation *operation, struct disk *disk, struct error *error)
{
    struct records_read *read = container_of(operation, struct records_read, operation);
    const struct history_record_query *wanted = &read->query;
    const size_t limit = wanted->limit ? MIN(wanted->limit, PAGE_RECORDS) : PAGE_RECORDS;
    const uint64_t from = wanted->backwards && !wanted->after ? INT64_MAX : wanted->after;
    struct sql_query query = query_start(
        &disk->database, wanted->backwards ? SQL_RECORDS_BACKWARDS : SQL_RECORDS_IN_ORDER,
        SQL_WITH(SQL_NUMBER(wanted->job), SQL_NUMBER(MIN(from, (uint64_t)INT64_MAX))));
    bool kept = true;
    read->page.last = wanted->after;
    for (size_t seen = 0; kept && query_next(&query); seen++) {
        read->page.more = seen == PAGE_ROWS_SEEN || read->records.count == limit ||
                          operation->arena.used >= PAGE_BYTES;
        if (read->page.more)
            break;
        read->page.last = query_number(&query, COLUMN_SEQUENCE);
        if ((wanted->kinds & RECORD_BIT(query_number(&query, COLUMN_KIND) % 32)) &&
            path_is_within(query_bytes(&query, COLUMN_PATH), wanted->path))
            kept = keep_record(read, disk, &query, error);
    }
    return query_finish(&query, error) && kept;
}

static void finish_records(struct store_operation *operation, const struct error *error)
{
    struct records_read *read = container_of(operation, struct records_read, operation);
    read->page.records = read->records.items;
    read->page.memory = &operation->arena;
    read->page.count = read->records.count;
    read->found(operation->data, error ? NULL : &read->page, error);
    vec_fini(&read->records);
}

void history_read(struct store *store, const struct history_record_query *query,
                  history_page_fn *found, void *data)
{
    static const struct operation_type type = {.apply = apply_records, .finish = finish_records};
    struct records_read *read = store_add_read(store, &type, sizeof *read + query->path.size, data);
    read->query = *query;
    read->found = found;
    if (query->path.size)
        read->query.path.data = memcpy(read->path, query->path.data, query->path.size);
}

struct history_survey {
    VEC(struct history_total) totals;
    uint64_t highest;
};

static struct history_total *total_of(struct history_survey *survey, uid_t owner, uint32_t state)
{
    vec_each (&survey->totals, total)
        if (total->owner == owner && total->state == state)
            return total;
    mem_check(vec_push(&survey->totals, (struct history_total){.owner = owner, .state = state}));
    return &vec_last(&survey->totals);
}

/* GROUP BY would sort every row first, in memory. */
static bool sum_up_jobs(void *data, struct disk *disk, struct error *error)
{
    struct history_survey *survey = data;
    struct sql_query query = query_start(&disk->database, SQL_JOBS_TOTALS, NULL, 0);
    while (query_next(&query)) {
        struct history_total *total =
            total_of(survey, (uid_t)query_number(&query, 0), (uint32_t)query_number(&query, 1));
        total->jobs++;
        total->bytes += query_number(&query, 2);
    }
    return query_finish(&query, error) &&
           database_number(&disk->database, SQL_JOBS_HIGHEST, NULL, 0, &survey->highest, error);
}

bool history_survey(struct store *store,
                    void (*visit)(void *data, const struct history_total *total), void *data,
                    uint64_t *highest, struct error *error)
{
    struct history_survey survey = {0};
    const bool surveyed = store_read_now(store, sum_up_jobs, &survey, error);
    for (size_t i = 0; surveyed && i < survey.totals.count; i++)
        visit(data, &survey.totals.items[i]);
    *highest = survey.highest;
    vec_fini(&survey.totals);
    return surveyed;
}
