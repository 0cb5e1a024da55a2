/* The command line, parsed against the tables of verbs and flags. It borrows from argv. */
#ifndef TASKLOOM_CLIENT_CLI_ARGUMENTS_H
#define TASKLOOM_CLIENT_CLI_ARGUMENTS_H

#include "base/error.h"
#include "base/vec.h"
#include "cli/verbs.h"

struct given_flag {
    enum flag flag;
    const char *value; /* "" for a switch */
};

struct arguments {
    const struct verb *verb; /* NULL if there is none, or it is unknown */
    VEC(struct given_flag) flags;
    VEC(const char *) operands;
    char *const *command; /* what follows "--" for a verb that takes an argv; or NULL */
};

/* `words` is argv without the program. With --help, the operands are not counted. */
bool arguments_parse(struct arguments *arguments, char *const *words, struct error *error);
void arguments_fini(struct arguments *arguments);

/* The flag's last value, or NULL if it wasn't given. */
const char *arguments_value(const struct arguments *arguments, enum flag flag);

static inline bool arguments_have(const struct arguments *arguments, enum flag flag)
{
    return arguments_value(arguments, flag) != NULL;
}

/* Whether the flag's value is NAME=... for this name. */
bool flag_names(const struct given_flag *given, const char *name);

/* NULL past the last one. */
static inline const char *arguments_operand(const struct arguments *arguments, size_t index)
{
    return index < arguments->operands.count ? arguments->operands.items[index] : NULL;
}

/* Each leaves its result alone if the flag wasn't given. A count is at least 1. */
bool arguments_count(const struct arguments *arguments, enum flag flag, uint32_t *count,
                     struct error *error);
bool arguments_seconds(const struct arguments *arguments, enum flag flag, double *seconds,
                       struct error *error);

#endif
