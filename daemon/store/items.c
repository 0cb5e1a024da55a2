#include "base/log.h"
#include "base/mem.h"
#include "store/operation.h"
#include "store/payload.h"

#define KEY_PARAMETERS(key) \
    SQL_NUMBER((key).space), SQL_NUMBER((key).owner), \
        SQL_BYTES(((struct span){(key).name, (key).name_size}))

static struct store_key copy_key(struct store_key key)
{
    key.name = mem_copy(key.name, key.name_size);
    return key;
}

struct item_write {
    struct store_operation operation;
    struct store_key key;
    bool deletes;
    struct payload value;
    store_done_fn *done;
    void *data;
};

static bool apply_write(struct store_operation *operation, struct disk *disk, struct error *error)
{
    const struct item_write *write = container_of(operation, struct item_write, operation);
    if (!payload_delete_rows(disk, SQL_ITEM_DELETE, SQL_WITH(KEY_PARAMETERS(write->key)), error))
        return false;
    struct parameter row[6] = {KEY_PARAMETERS(write->key)};
    return write->deletes ||
           (payload_write(&write->value, disk, &row[3], error) &&
            database_run(&disk->database, SQL_ITEM_PUT, row, COUNT_OF(row), error));
}

static void finish_write(struct store_operation *operation, const struct error *error)
{
    struct item_write *write = container_of(operation, struct item_write, operation);
    payload_fini(&write->value);
    if (write->done)
        write->done(write->data, error);
    free(unconst(write->key.name));
    free(write);
}

static void submit_write(struct store *store, enum store_mode mode, struct store_key key,
                         const struct store_bytes *value, store_done_fn *done, void *data)
{
    static const struct operation_type type = {.apply = apply_write, .finish = finish_write};
    struct item_write *write = mem_new(struct item_write);
    *write = (struct item_write){.operation = {.type = &type, .mode = mode},
                                 .key = copy_key(key),
                                 .deletes = !value,
                                 .done = done,
                                 .data = data};
    payload_init(&write->value, value, value ? 1 : 0);
    store_submit(store, &write->operation);
}

void store_put(struct store *store, enum store_mode mode, struct store_key key,
               struct store_bytes value, store_done_fn *done, void *data)
{
    submit_write(store, mode, key, &value, done, data);
}

void store_delete(struct store *store, enum store_mode mode, struct store_key key,
                  store_done_fn *done, void *data)
{
    submit_write(store, mode, key, NULL, done, data);
}

struct item_read {
    struct store_operation operation;
    struct store_key key;
    struct arena arena;
    VEC(struct store_item) items;
    store_item_fn *found;
    void *data;
};

static bool read_item(struct item_read *read, struct disk *disk, const struct sql_query *query,
                      struct error *error)
{
    const struct span name = query_bytes(query, 1);
    struct span value;
    if (!payload_read(disk, query, 2, &read->arena, &value, error))
        return false;
    const struct store_key key = {read->key.space, (uid_t)query_number(query, 0),
                                  arena_copy(&read->arena, name.data, name.size), name.size};
    return (key.name && vec_push(&read->items, (struct store_item){key, value.data, value.size})) ||
           error_no_memory(error);
}

static bool apply_get(struct store_operation *operation, struct disk *disk, struct error *error)
{
    struct item_read *read = container_of(operation, struct item_read, operation);
    struct sql_query query =
        query_start(&disk->database, SQL_ITEM_GET, SQL_WITH(KEY_PARAMETERS(read->key)));
    const bool sound = !query_next(&query) || read_item(read, disk, &query, error);
    return query_finish(&query, error) && sound;
}

static void finish_get(struct store_operation *operation, const struct error *error)
{
    struct item_read *read = container_of(operation, struct item_read, operation);
    read->found(read->data, error ? NULL : read->items.items, error);
    vec_fini(&read->items);
    arena_fini(&read->arena);
    free(unconst(read->key.name));
    free(read);
}

void store_get(struct store *store, struct store_key key, store_item_fn *found, void *data)
{
    static const struct operation_type type = {apply_get, finish_get, .reads = true};
    struct item_read *read = mem_new(struct item_read);
    *read = (struct item_read){
        .operation.type = &type, .key = copy_key(key), .found = found, .data = data};
    store_submit(store, &read->operation);
}

/* One damaged item is reported and passed over, so that it can't keep the daemon from starting. */
static bool scan(void *data, struct disk *disk, struct error *error)
{
    struct item_read *read = data;
    struct sql_query query =
        query_start(&disk->database, SQL_ITEM_SCAN, SQL_WITH(SQL_NUMBER(read->key.space)));
    while (query_next(&query)) {
        struct error cause;
        const struct span name = query_bytes(&query, 1);
        if (!read_item(read, disk, &query, &cause))
            log_error("cannot load \"%.*s\": %s", (int)name.size, name.data, cause.message);
    }
    return query_finish(&query, error);
}

bool store_scan(struct store *store, enum store_space space,
                void (*visit)(void *data, const struct store_item *item), void *data,
                struct error *error)
{
    struct item_read read = {.key.space = space};
    const bool scanned = store_read_now(store, scan, &read, error);
    for (size_t i = 0; scanned && i < read.items.count; i++)
        visit(data, &read.items.items[i]);
    vec_fini(&read.items);
    arena_fini(&read.arena);
    return scanned;
}
