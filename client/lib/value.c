#include "client/lib/value.h"

#include "base/macros.h"
#include "client/lib/json.h"
#include "client/lib/reply.h"
#include "proto/graph_codec.h"

_Static_assert((int)TL_BYTES == (int)VALUE_BYTES && (int)TL_OPAQUE == (int)VALUE_OPAQUE,
               "the same types");

tl_value tl_int(int64_t number)
{
    return (tl_value){.type = TL_I64, .size = sizeof number, .as.i64 = number};
}

tl_value tl_real(double number)
{
    return (tl_value){.type = TL_F64, .size = sizeof number, .as.f64 = number};
}

tl_value tl_bool(bool truth)
{
    return (tl_value){.type = TL_BOOL, .size = 1, .as.u8 = truth};
}

tl_value tl_bytes(const void *data, size_t size)
{
    return (tl_value){.type = TL_BYTES, .data = data, .size = size};
}

tl_value tl_text(const char *text)
{
    return text ? tl_bytes(text, strlen(text)) : (tl_value){0};
}

tl_value tl_tensor(tl_type type, unsigned rank, const uint64_t *dims, const void *data)
{
    struct value_view view = {(enum value_type)type, rank, dims, data, 0};
    const bool is_sound = value_type_is_tensor(view.type) && rank <= VALUE_MAX_RANK &&
                          (rank ? dims != NULL : data != NULL) &&
                          view_shape_size(view.type, rank, dims, &view.size);
    return is_sound ? public_value_of(&view) : (tl_value){0};
}

tl_value public_value_of(const struct value_view *view)
{
    tl_value value = {.type = (tl_type)view->type, .rank = view->rank, .size = view->size};
    if (value_type_is_tensor(view->type) && view->rank == 0) {
        memcpy(&value.as, view->data, view->size);
    } else {
        value.dims = view->dims;
        value.data = view->data ? view->data : "";
    }
    return value;
}

bool public_value_view(struct value_view *view, const tl_value *value, struct error *error)
{
    const enum value_type type =
        value->type == TL_UNTYPED ? VALUE_BYTES : (enum value_type)value->type;
    if (type != VALUE_BYTES && !value_type_is_tensor(type))
        return error_set(error, ERROR_INVALID, "a value must be bytes or a well-formed tensor");
    if (type != VALUE_BYTES && value->rank == 0) {
        *view = view_of_scalar(type, &value->as);
    } else {
        if ((value->size && !value->data) || (value->rank && !value->dims))
            return error_set(error, ERROR_INVALID, "a value lacks its data or its dimensions");
        *view = (struct value_view){type, value->rank, value->dims, value->data, value->size};
    }
    return view_check(view, error);
}

bool public_value_from_wire(tl_value *value, const Wire__Value *message, struct error *error)
{
    struct value_view view;
    if (!value_from_wire(&view, message, error))
        return false;
    *value = public_value_of(&view);
    return true;
}

bool public_value_to_wire(Wire__Value *message, const tl_value *value, struct shared_values *shared,
                          tl_client *client, struct error *error)
{
    struct value_view view;
    if (!public_value_view(&view, value, error))
        return false;
    *message = value_to_wire(&view);
    return value->type == TL_UNTYPED || shared_send(shared, client, message, error);
}

bool public_named_to_wire(Wire__NamedValue *message, Wire__Value *room, const tl_named *named,
                          tl_reply *reply, struct error *error)
{
    if (!named->name)
        return error_set(error, ERROR_INVALID, "a value's name can't be NULL");
    if (!public_value_to_wire(room, &named->value, &reply->shared, reply->client, error))
        return error_prefix(error, "%s", named->name);
    wire__named_value__init(message);
    message->name = unconst(named->name);
    message->value = room;
    message->untyped = named->value.type == TL_UNTYPED;
    return true;
}

bool public_params_to_wire(Wire__NamedValue ***params, size_t *count, const tl_options *options,
                           tl_reply *reply, struct error *error)
{
    if (options->param_count == 0)
        return true;
    struct arena *arena = &reply->client->scratch;
    struct {
        Wire__NamedValue named;
        Wire__Value value;
    } *messages = arena_calloc(arena, options->param_count, sizeof *messages);
    *params = arena_array(arena, Wire__NamedValue *, options->param_count);
    if (!messages || !*params)
        return error_no_memory(error);
    for (size_t i = 0; i < options->param_count; i++) {
        if (!public_named_to_wire(&messages[i].named, &messages[i].value, &options->params[i],
                                  reply, error))
            return false;
        (*params)[i] = &messages[i].named;
    }
    *count = options->param_count;
    return true;
}

char *tl_value_json(tl_value value)
{
    struct value_view view = {0};
    if (value.type != TL_NONE && value.type != TL_OPAQUE && !public_value_view(&view, &value, NULL))
        return NULL;
    struct buffer out = {0};
    json_write_view(&out, &view);
    return buffer_take(&out);
}
