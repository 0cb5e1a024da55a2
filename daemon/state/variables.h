/* Durable variables. All are resident, so reading one shares its value. Loop thread only. */
#ifndef TASKLOOM_STATE_VARIABLES_H
#define TASKLOOM_STATE_VARIABLES_H

#include "api/quotas.h"
#include "base/map.h"
#include "store/store.h"
#include "value/value.h"

struct variable {
    uid_t owner;
    struct value value;
    char name[];
};

struct variables {
    struct store *store;
    struct map by_name;
    struct quotas *quotas;
};

/* Reads them from the store, once the other fields are set. Blocks. */
bool variables_load(struct variables *variables, struct error *error);
void variables_fini(struct variables *variables);

/* Refuses one that is not set, with the nearest name. The value is borrowed. */
bool variables_get(const struct variables *variables, uid_t owner, const char *name,
                   struct value *value, struct error *error);

/* These take effect at once, and are written with this turn's writes. */
bool variables_set(struct variables *variables, uid_t owner, const char *name, struct value value,
                   struct error *error);
bool variables_remove(struct variables *variables, uid_t owner, const char *name,
                      struct error *error);

#endif
