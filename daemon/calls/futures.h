/* What a space keeps between batches: each future's value or failure. Loop thread only. */
#ifndef TASKLOOM_CALLS_FUTURES_H
#define TASKLOOM_CALLS_FUTURES_H

#include "base/map.h"
#include "value/value.h"

/* Shared by a future and all that depend on it. */
struct future_failure {
    size_t references;
    enum error_code code;
    char message[];
};

struct future_failure *failure_create(enum error_code code, const char *format, ...)
    PRINTF_LIKE(2, 3);
struct future_failure *failure_retain(struct future_failure *failure);
/* NULL is fine. */
void failure_release(struct future_failure *failure);

struct future {
    struct value value; /* "no value" for a kernel without outputs */
    struct future_failure *failure;
};

/* Leaves it empty. */
void future_fini(struct future *future);

struct futures {
    struct map by_number;
    struct user_usage *usage; /* their user's, in which each counts as a task */
};

void futures_fini(struct futures *futures);

/* NULL if it was released or never made. */
const struct future *futures_find(const struct futures *futures, uint64_t number);
/* Takes the content of `future`, under a number that is new. */
void futures_keep(struct futures *futures, uint64_t number, struct future *future);
void futures_release(struct futures *futures, uint64_t number);

#endif
