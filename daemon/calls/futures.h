/* What a space keeps between batches: each future's value or failure. Loop thread only. */
#ifndef TASKLOOM_CALLS_FUTURES_H
#define TASKLOOM_CALLS_FUTURES_H

#include "base/map.h"
#include "value/value.h"

/* Shared by a future and all that depend on it. */
struct failure {
    size_t references;
    enum error_code code;
    char message[];
};

struct failure *failure_create(enum error_code code, const char *format, ...) PRINTF_LIKE(2, 3);
struct failure *failure_retain(struct failure *failure);
/* NULL is fine. */
void failure_release(struct failure *failure);

struct future {
    struct value value; /* "no value" for a kernel without outputs */
    struct failure *failure;
};

/* Leaves it empty. */
void future_fini(struct future *future);

/* What all of one user's spaces hold. */
struct usage {
    uint64_t futures;
    uint64_t bytes;
};

struct futures {
    struct map by_number;
    struct usage *usage;
};

void futures_fini(struct futures *futures);

/* NULL if it was released or never made. */
const struct future *futures_find(const struct futures *futures, uint64_t number);
/* Takes the content of `future`, under a number that is new. */
void futures_keep(struct futures *futures, uint64_t number, struct future *future);
void futures_release(struct futures *futures, uint64_t number);

#endif
