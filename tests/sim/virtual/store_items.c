/* The virtual store's items and secrets. */
#include "oracle/oracle.h"
#include "store/secrets.h"
#include "virtual/operation.h"
#include "world.h"

struct item_operation {
    struct virtual_operation operation;
    struct list *table;
    struct disk_item entry; /* a put has a value */
    const struct disk_item *found;
    store_item_fn *found_item;
    secrets_found_fn *found_secret;
};

static struct span name_of(struct store_key key)
{
    return (struct span){key.name, key.name_size};
}

static struct disk_item *find(const struct list *table, struct store_key key)
{
    list_each (table, entry, struct disk_item, link)
        if (entry->item.key.space == key.space && entry->item.key.owner == key.owner &&
            span_equal(name_of(entry->item.key), name_of(key)))
            return entry;
    return NULL;
}

static void apply(struct virtual_operation *operation)
{
    struct item_operation *self = container_of(operation, struct item_operation, operation);
    const struct store_item *item = &self->entry.item;
    struct disk_item *old = find(self->table, item->key);
    self->found = old;
    if (old && !operation->reads)
        list_remove(&old->link);
    if (item->value)
        list_push_back(self->table, &self->entry.link);
    if (item->value && item->key.space == STORE_VARIABLES)
        observe_variable_stored(item->key.name);
}

static struct item_operation *submit(struct store *store, struct list *table, enum store_mode mode,
                                     struct store_key key, store_done_fn *done, void *data)
{
    struct item_operation *self = world_new(struct item_operation);
    key.name = operation_keep(name_of(key)).data;
    self->operation =
        (struct virtual_operation){.mode = mode, .apply = apply, .done = done, .data = data};
    self->table = table;
    self->entry.item.key = key;
    operation_submit(store, &self->operation);
    return self;
}

static void set_value(struct item_operation *put, struct span value)
{
    put->entry.item.value = value.data;
    put->entry.item.size = value.size;
}

static void finish_get(struct virtual_operation *operation, const struct error *error)
{
    static const struct error missing = {ERROR_NOT_FOUND, "there is no such secret"};
    const struct item_operation *self = container_of(operation, struct item_operation, operation);
    const struct store_item *item = self->found && !error ? &self->found->item : NULL;
    if (self->found_item)
        self->found_item(operation->data, item, error);
    else if (item)
        self->found_secret(operation->data, (struct span){item->value, item->size}, NULL);
    else
        self->found_secret(operation->data, (struct span){0}, error ? error : &missing);
}

static struct item_operation *submit_get(struct store *store, struct list *table,
                                         struct store_key key, void *data)
{
    struct item_operation *get = submit(store, table, STORE_REFUSABLE, key, NULL, data);
    get->operation.reads = true;
    get->operation.finish = finish_get;
    return get;
}

/* ---- Items ---- */

void store_put(struct store *store, enum store_mode mode, struct store_key key,
               struct store_bytes value, store_done_fn *done, void *data)
{
    set_value(submit(store, &disk.items, mode, key, done, data), operation_keep_pieces(&value, 1));
}

void store_put_pieces(struct store *store, struct store_key key, const struct store_bytes *pieces,
                      size_t count)
{
    set_value(submit(store, &disk.items, STORE_LAZY, key, NULL, NULL),
              operation_keep_pieces(pieces, count));
}

void store_delete(struct store *store, enum store_mode mode, struct store_key key,
                  store_done_fn *done, void *data)
{
    submit(store, &disk.items, mode, key, done, data);
}

void store_get(struct store *store, struct store_key key, store_item_fn *found, void *data)
{
    submit_get(store, &disk.items, key, data)->found_item = found;
}

bool store_scan(struct store *store, enum store_space space,
                void (*visit)(void *data, const struct store_item *item), void *data,
                struct error *error)
{
    (void)error;
    store_settle(store);
    list_each (&disk.items, entry, struct disk_item, link)
        if (entry->item.key.space == space)
            visit(data, &entry->item);
    return true;
}

/* ---- Secrets ---- */

static struct store_key secret_key(const uint64_t *name)
{
    return (struct store_key){.name = name, .name_size = sizeof *name};
}

void secrets_put(struct store *store, uint64_t name, struct span secret)
{
    set_value(submit(store, &disk.secrets, STORE_REFUSABLE, secret_key(&name), NULL, NULL),
              operation_keep(secret));
}

void secrets_erase(struct store *store, uint64_t name)
{
    submit(store, &disk.secrets, STORE_INSISTENT, secret_key(&name), NULL, NULL);
}

void secrets_get(struct store *store, uint64_t name, secrets_found_fn *found, void *data)
{
    submit_get(store, &disk.secrets, secret_key(&name), data)->found_secret = found;
}

void secrets_keep_only(struct store *store, const uint64_t *names, size_t count)
{
    store_settle(store);
    list_each (&disk.secrets, entry, struct disk_item, link) {
        bool wanted = false;
        for (size_t i = 0; i < count; i++)
            wanted |= span_equal(name_of(entry->item.key), name_of(secret_key(&names[i])));
        if (!wanted)
            list_remove(&entry->link);
    }
}
