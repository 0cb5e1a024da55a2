#include "api/answers.h"
#include "api/endings.h"
#include "api/named_values.h"
#include "base/mem.h"
#include "state.pb-c.h"
#include "state/state.h"
#include "taskloom.pb-c.h"

static void handle_set(void *context, struct request *request, const void *message)
{
    struct state *state = context;
    const Wire__NamedValue *named = message;
    const uid_t owner = request_peer(request)->uid;
    const char *problem = store_problem(state->store);
    struct value value = {0};
    struct error error;
    if (request_is_repeat(request, named->key))
        return;
    if (problem)
        request_refuse(request, ERROR_IO, "%s", problem);
    else if (named_value_take(request, named, &value, &error) &&
             meter_has_room(&state->meter, owner, value_view_of(&value).size, &error) &&
             variables_set(&state->variables, owner, named->name, value, &error))
        handler_acknowledge_stored(state->store, request);
    else
        request_fail(request, &error);
    value_release(&value);
}

static void handle_get(void *context, struct request *request, const void *message)
{
    const struct state *state = context;
    const Wire__StateName *asked = message;
    struct value value;
    struct error error;
    if (variables_get(&state->variables, request_peer(request)->uid, asked->name, &value, &error))
        request_reply(request, named_value_to_wire("", value, request_arena(request))->value);
    else
        request_fail(request, &error);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(Wire__Variable *const *)left)->name, (*(Wire__Variable *const *)right)->name);
}

static void handle_list_variables(void *context, struct request *request, const void *message)
{
    (void)message;
    const struct map *all = &((const struct state *)context)->variables.by_name;
    struct arena *arena = request_arena(request);
    Wire__VariableList list = WIRE__VARIABLE_LIST__INIT;
    list.variables = mem_must(arena_array(arena, Wire__Variable *, all->count + 1));
    map_each (all, entry) {
        struct variable *variable = entry->value;
        if (variable->owner != request_peer(request)->uid)
            continue;
        const struct value_view view = value_view_of(&variable->value);
        Wire__Variable *item = mem_must(arena_new(arena, Wire__Variable));
        wire__variable__init(item);
        item->name = variable->name;
        item->type = (Wire__ValueType)view.type;
        item->n_dims = view.rank;
        item->dims = unconst(view.dims);
        item->size = view.size;
        list.variables[list.n_variables++] = item;
    }
    qsort((void *)list.variables, list.n_variables, sizeof *list.variables, compare_names);
    request_reply(request, &list);
}

static void handle_remove(void *context, struct request *request, const void *message)
{
    struct state *state = context;
    const Wire__StateName *asked = message;
    struct error error;
    if (request_is_repeat(request, asked->key))
        return;
    if (variables_remove(&state->variables, request_peer(request)->uid, asked->name, &error))
        handler_acknowledge_stored(state->store, request);
    else
        request_fail(request, &error);
}

static const struct handler handlers[] = {
    {VERB_VARIABLE_SET, handle_set},
    {VERB_VARIABLE_GET, handle_get},
    {VERB_VARIABLE_LIST, handle_list_variables},
    {VERB_VARIABLE_REMOVE, handle_remove},
};

void state_register_variables(struct state *state, struct api *api)
{
    api_register(api, handlers, COUNT_OF(handlers), state);
}
