#include "base/mem.h"
#include "store/history.h"
#include "store/operation.h"

struct pruning {
    struct store_operation operation;
    uint64_t job;
    struct history_passes passes;
    char path[];
};

static bool apply(struct store_operation *operation, struct disk *disk, struct error *error)
{
    const struct pruning *pruning = container_of(operation, struct pruning, operation);
    const struct parameter job = SQL_NUMBER(pruning->job);
    VEC(uint64_t) replaced = {0};
    struct sql_query query =
        query_start(&disk->database, SQL_RESULT_PATHS, SQL_WITH(job, SQL_NUMBER(RECORD_RESULT)));
    for (bool more = true; more && query_next(&query);) {
        const struct span path = query_bytes(&query, 1);
        const bool is_checkpoint = span_equal(path, pruning->passes.loop);
        if (is_checkpoint || history_passes_hold(&pruning->passes, path)) {
            mem_check(vec_push(&replaced, query_number(&query, 0)));
            disk_discard_file(disk, (struct disk_file){FOLDER_VALUES, query_number(&query, 2)});
        }
        more = !is_checkpoint || pruning->passes.search_all;
    }
    bool pruned = query_finish(&query, error);
    /* The next record still numbers on from the last one, which a reader may have seen. */
    pruned = pruned && history_find_last_record(disk, pruning->job, error);
    vec_each (&replaced, sequence)
        pruned = pruned && database_run(&disk->database, SQL_RECORD_DELETE,
                                        SQL_WITH(job, SQL_NUMBER(*sequence)), error);
    vec_fini(&replaced);
    return pruned;
}

static void finish(struct store_operation *operation, const struct error *error)
{
    (void)error;
    free(container_of(operation, struct pruning, operation));
}

void history_prune(struct store *store, uint64_t job, const struct history_passes *passes)
{
    static const struct operation_type type = {.apply = apply, .finish = finish};
    struct pruning *pruning = mem_must(malloc(sizeof *pruning + passes->loop.size));
    *pruning = (struct pruning){{.type = &type, .mode = STORE_LAZY}, job, *passes};
    pruning->passes.loop.data = memcpy(pruning->path, passes->loop.data, passes->loop.size);
    store_submit(store, &pruning->operation);
}
