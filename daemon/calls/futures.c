#include "calls/futures.h"

#include "api/quotas.h"
#include "base/mem.h"

struct future_failure *failure_create(enum error_code code, const char *format, ...)
{
    struct error error;
    va_list list;
    va_start(list, format);
    error_format_list(&error, code, format, list);
    va_end(list);
    const size_t size = strlen(error.message) + 1;
    struct future_failure *failure = mem_must(malloc(sizeof *failure + size));
    failure->references = 1;
    failure->code = code;
    memcpy(failure->message, error.message, size);
    return failure;
}

struct future_failure *failure_retain(struct future_failure *failure)
{
    failure->references++;
    return failure;
}

void failure_release(struct future_failure *failure)
{
    if (failure && --failure->references == 0)
        free(failure);
}

void future_fini(struct future *future)
{
    value_release(&future->value);
    failure_release(future->failure);
    future->failure = NULL;
}

static uint64_t bytes_of(const struct future *future)
{
    return future->value.boxed ? future->value.as.box->size : 0;
}

static void drop(struct futures *futures, struct future *future)
{
    futures->usage->tasks--;
    futures->usage->futures--;
    futures->usage->future_memory -= bytes_of(future);
    future_fini(future);
    free(future);
}

void futures_fini(struct futures *futures)
{
    map_each (&futures->by_number, entry)
        drop(futures, entry->value);
    map_fini(&futures->by_number);
}

const struct future *futures_find(const struct futures *futures, uint64_t number)
{
    return map_get(&futures->by_number, MAP_ID(number));
}

void futures_keep(struct futures *futures, uint64_t number, struct future *future)
{
    struct future *kept = mem_copy(future, sizeof *future);
    *future = (struct future){0};
    mem_check(map_put(&futures->by_number, MAP_ID(number), kept));
    futures->usage->tasks++;
    futures->usage->futures++;
    futures->usage->future_memory += bytes_of(kept);
}

void futures_release(struct futures *futures, uint64_t number)
{
    struct future *future = map_remove(&futures->by_number, MAP_ID(number));
    if (future)
        drop(futures, future);
}
