#include "store/secrets.h"

#include "base/map.h"
#include "base/mem.h"
#include "store/operation.h"
#include "store/payload.h"

struct secret {
    struct store_operation operation;
    uint64_t name;
    struct span bytes;
    secrets_found_fn *found;
};

static bool apply_put(struct store_operation *operation, struct disk *disk, struct error *error)
{
    const struct secret *secret = container_of(operation, struct secret, operation);
    const uint64_t checksum = payload_checksum(secret->bytes);
    const struct store_bytes pieces[] = {{.data = secret->bytes.data, .size = secret->bytes.size},
                                         {.data = &checksum, .size = sizeof checksum}};
    return disk_write_file(disk, (struct disk_file){FOLDER_SECRETS, secret->name}, pieces,
                           COUNT_OF(pieces), error);
}

void secrets_put(struct store *store, uint64_t name, struct span secret)
{
    static const struct operation_type type = {.apply = apply_put};
    struct secret *put = store_add_write(store, &type, sizeof *put, STORE_REFUSABLE, NULL, NULL);
    put->name = name;
    put->bytes.data = mem_must(arena_copy(&put->operation.arena, secret.data, secret.size));
    put->bytes.size = secret.size;
}

static bool apply_erase(struct store_operation *operation, struct disk *disk, struct error *error)
{
    (void)error;
    const struct secret *secret = container_of(operation, struct secret, operation);
    disk_discard_file(disk, (struct disk_file){FOLDER_SECRETS, secret->name});
    return true;
}

void secrets_erase(struct store *store, uint64_t name)
{
    static const struct operation_type type = {.apply = apply_erase};
    struct secret *erase =
        store_add_write(store, &type, sizeof *erase, STORE_INSISTENT, NULL, NULL);
    erase->name = name;
}

static bool apply_get(struct store_operation *operation, struct disk *disk, struct error *error)
{
    struct secret *secret = container_of(operation, struct secret, operation);
    struct span *bytes = &secret->bytes;
    if (!disk_read_file(disk, (struct disk_file){FOLDER_SECRETS, secret->name}, &operation->arena,
                        bytes, error))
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

static void finish_get(struct store_operation *operation, const struct error *error)
{
    const struct secret *secret = container_of(operation, struct secret, operation);
    secret->found(operation->data, secret->bytes, error);
}

void secrets_get(struct store *store, uint64_t name, secrets_found_fn *found, void *data)
{
    static const struct operation_type type = {.apply = apply_get, .finish = finish_get};
    struct secret *get = store_add_read(store, &type, sizeof *get, data);
    get->name = name;
    get->found = found;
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
