#include "state/variables.h"

#include "base/log.h"
#include "base/macros.h"
#include "base/mem.h"
#include "state/names.h"

static int64_t stored_size(struct span name, const struct value *value)
{
    const struct value_view view = value_view_of(value);
    return value->type == VALUE_NONE
               ? 0
               : (int64_t)(STATE_ITEM_BYTES + name.size + view_flat_size(&view));
}

/* Takes over the value. "No value" removes the variable. */
static void assign(struct variables *variables, uid_t owner, struct span name, struct value value)
{
    const struct owned_name key = owned_name(owner, name);
    struct variable *variable = map_get(&variables->by_name, MAP_OWNED(key));
    if (!variable) {
        variable = mem_must(calloc(1, sizeof *variable + name.size + 1));
        variable->owner = owner;
        memcpy(variable->name, name.data, name.size);
        mem_check(map_put(&variables->by_name, MAP_OWNED(key), variable));
    }
    usage_add_state(usage_of(variables->quotas, owner),
                    stored_size(name, &value) - stored_size(name, &variable->value));
    value_release(&variable->value);
    variable->value = value;
    if (value.type == VALUE_NONE)
        free(map_remove(&variables->by_name, MAP_OWNED(key)));
}

static void load_one(void *variables, const struct store_item *item)
{
    const struct span name = {item->key.name, item->key.name_size};
    struct value_view view;
    struct value value;
    struct error error;
    if (view_unflatten(&view, item->value, item->size, &error) &&
        value_from_view(&value, &view, &error))
        assign(variables, item->key.owner, name, value);
    else
        log_error("cannot load the variable \"%.*s\": %s", (int)name.size, name.data,
                  error.message);
}

bool variables_load(struct variables *variables, struct error *error)
{
    return store_scan(variables->store, STORE_VARIABLES, load_one, variables, error);
}

void variables_fini(struct variables *variables)
{
    map_each (&variables->by_name, entry) {
        struct variable *variable = entry->value;
        value_release(&variable->value);
        free(variable);
    }
    map_fini(&variables->by_name);
}

bool variables_get(const struct variables *variables, uid_t owner, const char *name,
                   struct value *value, struct error *error)
{
    if (!name_check(span_of(name), "variable", error))
        return false;
    const struct owned_name key = owned_name(owner, span_of(name));
    const struct variable *variable = map_get(&variables->by_name, MAP_OWNED(key));
    if (variable) {
        *value = variable->value;
        return true;
    }
    struct nearest nearest = {.wrong = name};
    map_each (&variables->by_name, entry) {
        variable = entry->value;
        if (variable->owner == owner)
            nearest_offer(&nearest, variable->name);
    }
    return error_set(error, ERROR_NOT_FOUND, "the variable \"%s\" is not set%s", name,
                     nearest_hint(&nearest));
}

static struct store_key key_of(uid_t owner, const char *name)
{
    return (struct store_key){STORE_VARIABLES, owner, name, strlen(name)};
}

bool variables_set(struct variables *variables, uid_t owner, const char *name, struct value value,
                   struct error *error)
{
    if (!name_check(span_of(name), "variable", error))
        return false;
    if (value.type == VALUE_NONE || value.type == VALUE_OPAQUE)
        return error_set(error, ERROR_INVALID,
                         "the variable \"%s\" can hold only bytes or a tensor", name);
    const struct value_view view = value_view_of(&value);
    uint64_t head[2 + VALUE_MAX_RANK];
    const uint64_t zeros = 0;
    const size_t head_size = view_flatten_head(&view, head);
    const struct store_bytes pieces[] = {
        {.data = head, .size = head_size},
        {view.data, view.size, value.boxed ? value_release_box : NULL,
         value.boxed ? value_retain(value).as.box : NULL},
        {.data = &zeros, .size = view_flat_size(&view) - head_size - view.size}};
    store_put_pieces(variables->store, key_of(owner, name), pieces, COUNT_OF(pieces));
    assign(variables, owner, span_of(name), value_retain(value));
    return true;
}

bool variables_remove(struct variables *variables, uid_t owner, const char *name,
                      struct error *error)
{
    struct value value;
    if (!variables_get(variables, owner, name, &value, error))
        return false;
    store_delete(variables->store, STORE_LAZY, key_of(owner, name), NULL, NULL);
    assign(variables, owner, span_of(name), (struct value){0});
    return true;
}
