#include "workers/codec.h"

#include "base/mem.h"

void parcel_reset(struct parcel *parcel)
{
    arena_reset(&parcel->arena);
    enclosures_fini(&parcel->enclosures);
    parcel->enclosures.copied = 0;
}

void parcel_fini(struct parcel *parcel)
{
    enclosures_fini(&parcel->enclosures);
    arena_fini(&parcel->arena);
}

bool parcel_send(struct parcel *parcel, struct stream *stream, uint32_t run, unsigned verb,
                 const void *message, struct error *error)
{
    const struct frame frame = {
        .id = run, .verb = (uint16_t)verb, .descriptors = (uint8_t)parcel->enclosures.count};
    const bool sent =
        stream_send(stream, frame, message, parcel->enclosures.fds, FRAME_MAX_BODY, error);
    parcel_reset(parcel);
    return sent;
}

enum parcel_status parcel_receive(struct parcel *parcel, struct stream *stream,
                                  const ProtobufCMessageDescriptor *(*type_of)(unsigned verb),
                                  struct frame *frame, void **message)
{
    if (stream->received.count > 4 * FRAME_MAX_DESCRIPTORS)
        return PARCEL_BROKEN;
    if (!stream_header(stream, frame))
        return PARCEL_PARTIAL;
    const ProtobufCMessageDescriptor *type = type_of(frame->verb);
    if (!type || frame->length > FRAME_MAX_BODY)
        return PARCEL_BROKEN;
    const uint8_t *body = stream_body(stream, *frame);
    if (!body)
        return PARCEL_PARTIAL;
    parcel_reset(parcel);
    if (!stream_take_descriptors(stream, parcel->enclosures.fds, frame->descriptors))
        return PARCEL_BROKEN;
    parcel->enclosures.count = frame->descriptors;
    *message = frame_unpack(type, body, frame->length, &parcel->arena, NULL);
    stream_consume(stream, *frame);
    return *message ? PARCEL_WHOLE : PARCEL_BROKEN;
}

static Wire__Value *put_value(struct parcel *parcel, struct value value)
{
    struct holder {
        Wire__Value message;
        struct value value; /* a scalar's bytes are in here */
    } *holder = mem_must(arena_new(&parcel->arena, struct holder));
    holder->value = value;
    holder->message = value_to_message(&holder->value, &parcel->enclosures);
    return &holder->message;
}

Wire__Value **parcel_put_values(struct parcel *parcel, const struct value *values, size_t count)
{
    Wire__Value **messages = parcel_array(parcel, Wire__Value *, count);
    for (size_t i = 0; i < count; i++)
        messages[i] = put_value(parcel, values[i]);
    return messages;
}

Wire__NamedValue **parcel_put_bindings(struct parcel *parcel, const struct binding *bindings,
                                       size_t count)
{
    Wire__NamedValue **messages = parcel_array(parcel, Wire__NamedValue *, count);
    for (size_t i = 0; i < count; i++) {
        messages[i] = mem_must(arena_new(&parcel->arena, Wire__NamedValue));
        wire__named_value__init(messages[i]);
        messages[i]->name = mem_must(arena_text(&parcel->arena, bindings[i].name));
        messages[i]->value = put_value(parcel, bindings[i].value);
    }
    return messages;
}

Host__Result parcel_put_result(struct parcel *parcel, uint64_t effect,
                               const struct effect_result *result)
{
    Host__Result message = HOST__RESULT__INIT;
    message.effect = effect;
    message.state = result->state;
    message.closed = result->closed;
    message.message = parcel_text(result->message);
    message.n_values = result->value_count;
    message.values = parcel_put_values(parcel, result->values, result->value_count);
    message.number = result->number;
    return message;
}

Host__Failure *parcel_put_failure(struct parcel *parcel, struct run_failure failure)
{
    Host__Failure *message = mem_must(arena_new(&parcel->arena, Host__Failure));
    host__failure__init(message);
    message->path = parcel_text(failure.path);
    message->message = parcel_text(failure.message);
    return message;
}

void value_list_fini(struct value_list *list)
{
    value_release_all(list->items, list->count);
    free(list->items);
    *list = (struct value_list){0};
}

void value_list_copy(struct value_list *list, const struct value *values, size_t count)
{
    *list = (struct value_list){mem_array(struct value, count + 1), count};
    for (size_t i = 0; i < count; i++)
        list->items[i] = value_retain(values[i]);
}

bool parcel_take_values(const struct parcel *parcel, Wire__Value *const *messages, size_t count,
                        struct value_list *list, struct error *error)
{
    *list = (struct value_list){calloc(count + 1, sizeof(struct value)), 0};
    if (!list->items)
        return error_no_memory(error);
    for (; list->count < count; list->count++) {
        if (!value_from_message(&list->items[list->count], messages[list->count],
                                parcel->enclosures.fds, parcel->enclosures.count, error))
            return false;
    }
    return true;
}

bool parcel_take_bindings(const struct parcel *parcel, Wire__NamedValue *const *messages,
                          size_t count, struct binding *bindings, struct value_list *list,
                          struct error *error)
{
    Wire__Value **values = mem_array(Wire__Value *, count);
    for (size_t i = 0; i < count; i++)
        values[i] = messages[i]->value;
    const bool taken = parcel_take_values(parcel, values, count, list, error);
    for (size_t i = 0; taken && i < count; i++)
        bindings[i] = (struct binding){messages[i]->name, list->items[i]};
    free((void *)values);
    return taken;
}

void kept_result_init(struct kept_result *kept, const struct effect_result *result)
{
    value_list_copy(&kept->values, result->values, result->value_count);
    kept->result = *result;
    kept->result.values = kept->values.items;
    kept->result.message = result->message ? mem_text(result->message) : NULL;
}

void kept_result_fini(struct kept_result *kept)
{
    value_list_fini(&kept->values);
    free(unconst(kept->result.message));
    *kept = (struct kept_result){0};
}

bool parcel_take_result(const struct parcel *parcel, const Host__Result *message,
                        struct kept_result *kept, struct error *error)
{
    if (message->state < TASK_SUCCEEDED || message->state > TASK_CANCELLED)
        return error_set(error, ERROR_PROTOCOL, "a result has no valid state");
    if (!parcel_take_values(parcel, message->values, message->n_values, &kept->values, error))
        return false;
    kept->result =
        (struct effect_result){.state = (enum task_state)message->state,
                               .closed = message->closed,
                               .message = *message->message ? mem_text(message->message) : NULL,
                               .values = kept->values.items,
                               .value_count = (uint32_t)kept->values.count,
                               .number = message->number};
    return true;
}

void stats_to_numbers(const struct run_stats *stats, uint64_t numbers[HOST_STAT_COUNT])
{
    const uint64_t all[HOST_STAT_COUNT] = {
        stats->dispatch,    stats->dispatches, stats->builds,       stats->infers,
        stats->allocations, stats->peak_bytes, stats->copied_bytes, stats->spilled_bytes};
    memcpy(numbers, all, sizeof all);
}

struct run_stats stats_from_numbers(const uint64_t numbers[HOST_STAT_COUNT])
{
    return (struct run_stats){.dispatch = (enum graph_dispatch)MIN(numbers[0], DISPATCH_LANES),
                              .dispatches = numbers[1],
                              .builds = numbers[2],
                              .infers = numbers[3],
                              .allocations = numbers[4],
                              .peak_bytes = numbers[5],
                              .copied_bytes = numbers[6],
                              .spilled_bytes = numbers[7]};
}
