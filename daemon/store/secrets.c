#include "store/secrets.h"

#include "base/map.h"
#include "base/mem.h"
#include "store/operation.h"
#include "store/payload.h"

struct secret {
    struct store_operation operation;
    struct disk_file file;
    struct arena arena;
    struct span bytes;
    secrets_found_fn *found;
    void *data;
};

static void finish(struct store_operation *operation, const struct error *error)
{
    struct secret *secret = container_of(operation, struct secret, operation);
    if (secret->found)
        secret->found(secret->data, secret->bytes, error);
    arena_fini(&secret->arena);
    free(secret);
}

static struct secret *submit(struct store *store, const struct operation_type *type,
                             enum store_mode mode, uint64_t name)
{
    struct secret *secret = mem_new(struct secret);
    secret->operation = (struct store_operation){.type = type, .mode = mode};
    secret->file = (struct disk_file){FOLDER_SECRETS, name};
    store_submit(store, &secret->operation);
    return secret;
}

static bool apply_put(struct store_operation *operation, struct disk *disk, struct error *error)
{
    const struct secret *secret = container_of(operation, struct secret, operation);
    const uint64_t checksum = payload_checksum(secret->bytes);
    const struct span pieces[] = {secret->bytes, {(const char *)&checksum, sizeof checksum}};
    return disk_write_file(disk, secret->file, pieces, COUNT_OF(pieces), error);
}

void secrets_put(struct store *store, uint64_t name, struct span secret)
{
    static const struct operation_type type = {.apply = apply_put, .finish = finish};
    struct secret *put = submit(store, &type, STORE_REFUSABLE, name);
    put->bytes.data = mem_must(arena_copy(&put->arena, secret.data, secret.size));
    put->bytes.size = secret.size;
}

static bool apply_erase(struct store_operation *operation, struct disk *disk, struct error *error)
{
    (void)error;
    disk_discard_file(disk, container_of(operation, struct secret, operation)->file);
    return true;
}

void secrets_erase(struct store *store, uint64_t name)
{
    static const struct operation_type type = {.apply = apply_erase, .finish = finish};
    submit(store, &type, STORE_INSISTENT, name);
}

static bool apply_get(struct store_operation *operation, struct disk *disk, struct error *error)
{
    struct secret *secret = container_of(operation, struct secret, operation);
    struct span *bytes = &secret->bytes;
    if (!disk_read_file(disk, secret->file, &secret->arena, bytes, error))
        return false;
    uint64_t checksum = 0;
    if (bytes->size >= sizeof checksum) {
        bytes->size -= sizeof checksum;
        memcpy(&checksum, bytes->data + bytes->size, sizeof checksum);
    }
    return payload_checksum(*bytes) == checksum ||
           error_set(error, ERROR_DAMAGED, "a file in %s/secrets is damaged: it fails its checksum",
                     disk->directory);
}

void secrets_get(struct store *store, uint64_t name, secrets_found_fn *found, void *data)
{
    static const struct operation_type type = {apply_get, finish, .reads = true};
    struct secret *get = submit(store, &type, STORE_REFUSABLE, name);
    get->found = found;
    get->data = data;
}

static bool is_wanted(void *wanted, uint64_t name)
{
    return map_find(wanted, MAP_ID(name)) != NULL;
}

static bool sweep(void *wanted, struct disk *disk, struct error *error)
{
    (void)error;
    disk_sweep(disk, FOLDER_SECRETS, is_wanted, wanted);
    return true;
}

void secrets_keep_only(struct store *store, const uint64_t *names, size_t count)
{
    struct map wanted = {0};
    for (size_t i = 0; i < count; i++)
        mem_must(map_insert(&wanted, MAP_ID(names[i])));
    (void)store_read_now(store, sweep, &wanted, NULL);
    map_fini(&wanted);
}
