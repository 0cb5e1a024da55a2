/* The requests of state.proto. */
#include "api/answers.h"
#include "api/handler.h"
#include "api/named_values.h"
#include "base/mem.h"
#include "state.pb-c.h"
#include "state/names.h"
#include "state/state.h"
#include "taskloom.pb-c.h"

/* ---- Variables ---- */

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
             usage_check_state(usage_of(state->quotas, owner), value_view_of(&value).size,
                               &error) &&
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
        request_reply(request, named_value_lend(request, "", value)->value);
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
        Wire__Variable *item = wire_new(arena, &wire__variable__descriptor);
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

/* ---- Sending to a channel ---- */

static bool read_id(const struct request *request, ProtobufCBinaryData sender, uint64_t sequence,
                    struct offer_id *id, struct error *error)
{
    *id = (struct offer_id){.owner = request_peer(request)->uid, .sequence = sequence};
    if (sender.len != sizeof id->sender)
        return error_set(error, ERROR_INVALID, "a sender is named by %zu bytes", sizeof id->sender);
    memcpy(&id->sender, sender.data, sender.len);
    return true;
}

/* In the request's arena. */
struct push {
    struct state *state;
    struct request *request;
    struct offer *offer;
};

static void on_settled(void *data, const struct error *error)
{
    const struct push *push = data;
    if (error)
        request_fail(push->request, error);
    else
        handler_acknowledge_stored(push->state->store, push->request);
}

static void on_push_abandoned(void *data, struct request *request)
{
    const struct push *push = data;
    offer_withdraw(push->offer);
    handler_give_up(request);
}

static void offer(struct state *state, struct request *request, const char *channel,
                  struct offer_id id, struct value value)
{
    static const struct request_hooks hooks = {.abandoned = on_push_abandoned};
    struct error error;
    if (!senders_was_taken(&state->channels.senders, &id) &&
        !usage_check_state(usage_of(state->quotas, (uid_t)id.owner), 0, &error)) {
        request_fail(request, &error);
        return;
    }
    struct push *push = mem_must(arena_new(request_arena(request), struct push));
    *push = (struct push){.state = state, .request = request};
    request_watch(request, &hooks, push);
    const struct offer_options options = {.id = id,
                                          .origin = id.sender.low ^ id.sender.high,
                                          .pid = request_peer(request)->pid,
                                          .value = value,
                                          .settled = on_settled,
                                          .data = push};
    channel_offer(&state->channels, channel, &options, &push->offer);
}

static bool check_push(const Wire__PushRequest *push, struct error *error)
{
    if (!push->value || !push->value->value ||
        push->value->value->type == WIRE__VALUE_TYPE__VALUE_NONE)
        return error_set(error, ERROR_INVALID, "a push needs a value");
    if (push->sequence == 0)
        return error_set(error, ERROR_INVALID, "a sender's values are numbered from 1");
    return name_check(span_of(push->value->name), "channel", error);
}

static void handle_push(void *state, struct request *request, const void *message)
{
    const Wire__PushRequest *push = message;
    struct offer_id id;
    struct value value = {0};
    struct error error;
    if (check_push(push, &error) && read_id(request, push->sender, push->sequence, &id, &error) &&
        named_value_take(request, push->value, &value, &error))
        offer(state, request, push->value->name, id, value);
    else
        request_fail(request, &error);
    value_release(&value);
}

static void handle_push_done(void *context, struct request *request, const void *message)
{
    struct state *state = context;
    struct offer_id id;
    struct error error;
    if (!read_id(request, ((const Wire__Receipt *)message)->sender, 0, &id, &error)) {
        request_fail(request, &error);
        return;
    }
    senders_forget(&state->channels.senders, &id);
    request_reply(request, NULL);
}

/* NULL once the request has been refused. */
static const char *channel_named(struct request *request, const void *message)
{
    const char *name = ((const Wire__StateName *)message)->name;
    struct error error;
    if (name_check(span_of(name), "channel", &error))
        return name;
    request_fail(request, &error);
    return NULL;
}

static void handle_close_channel(void *state, struct request *request, const void *message)
{
    const char *name = channel_named(request, message);
    if (name && !request_is_repeat(request, ((const Wire__StateName *)message)->key))
        offer(state, request, name,
              (struct offer_id){.owner = request_peer(request)->uid, .sequence = UINT64_MAX},
              (struct value){0});
}

static void handle_reopen(void *context, struct request *request, const void *message)
{
    struct state *state = context;
    const char *name = channel_named(request, message);
    if (name && !request_is_repeat(request, ((const Wire__StateName *)message)->key)) {
        channel_reopen(&state->channels, request_peer(request)->uid, name);
        handler_acknowledge_stored(state->store, request);
    }
}

/* ---- Receiving from a channel ---- */

/* In the request's arena. */
struct pop {
    struct receiver receiver;
    struct borrower borrower;
    struct state *state;
    struct request *request;
    const char *channel;
    struct value value; /* from when it is lent until it is sent */
};

static void give_up_pop(struct pop *pop)
{
    receiver_withdraw(&pop->receiver);
    borrower_settle(&pop->borrower, false);
    handler_give_up(pop->request);
}

static void send_value(void *data, const struct error *error)
{
    struct pop *pop = data;
    struct value value = pop->value;
    pop->value = (struct value){0};
    if (error || request_is_abandoned(pop->request)) {
        give_up_pop(pop);
    } else if (list_empty(&pop->borrower.loans)) {
        /* A client of an earlier daemon has said meanwhile that it has this one. */
        channel_await(&pop->state->channels, request_peer(pop->request)->uid, pop->channel,
                      &pop->receiver);
    } else {
        Wire__Receipt receipt = borrower_receipt(&pop->borrower);
        Wire__PopReply reply = WIRE__POP_REPLY__INIT;
        reply.receipt = &receipt;
        reply.value = named_value_lend(pop->request, "", value)->value;
        (void)request_stream(pop->request, &reply);
    }
    value_release(&value);
}

/* The loan and what led to the value must be on disk before the value leaves. Otherwise the next
 * daemon might give it to another receiver, or its sender might offer a different one. */
static void on_lent(struct receiver *receiver, const struct value *value)
{
    struct pop *pop = container_of(receiver, struct pop, receiver);
    if (!value) {
        Wire__PopReply reply = WIRE__POP_REPLY__INIT;
        reply.closed = true;
        request_reply(pop->request, &reply);
        return;
    }
    pop->value = value_retain(*value);
    store_barrier(pop->state->store, send_value, pop);
}

static void on_pop_abandoned(void *data, struct request *request)
{
    (void)request;
    struct pop *pop = data;
    if (pop->value.type == VALUE_NONE)
        give_up_pop(pop);
}

static void end_pop(struct borrower *borrower)
{
    struct pop *pop = container_of(borrower, struct pop, borrower);
    if (pop->value.type == VALUE_NONE)
        handler_acknowledge_stored(pop->state->store, pop->request);
}

static void handle_pop(void *context, struct request *request, const void *message)
{
    static const struct request_hooks hooks = {.abandoned = on_pop_abandoned};
    struct state *state = context;
    const char *name = channel_named(request, message);
    if (!name)
        return;
    struct pop *pop = mem_must(arena_new(request_arena(request), struct pop));
    *pop = (struct pop){.receiver = {.borrower = &pop->borrower, .receive = on_lent},
                        .borrower.confirmed = end_pop,
                        .state = state,
                        .request = request,
                        .channel = name};
    const ProtobufCBinaryData key = ((const Wire__StateName *)message)->key;
    if (key.len) {
        digest_add(&pop->borrower.key, key.data, key.len);
        pop->borrower.durable = true;
        pop->borrower.pid = request_peer(request)->pid;
    }
    request_watch(request, &hooks, pop);
    channel_await(&state->channels, request_peer(request)->uid, name, &pop->receiver);
}

static void handle_taken(void *context, struct request *request, const void *message)
{
    struct state *state = context;
    const Wire__Receipt *receipt = message;
    struct offer_id id;
    struct error error;
    if (!name_check(span_of(receipt->channel), "channel", &error) ||
        !read_id(request, receipt->sender, receipt->sequence, &id, &error)) {
        request_fail(request, &error);
        return;
    }
    if (request_is_repeat(request, receipt->key))
        return;
    if (channel_confirm(&state->channels, &id, receipt))
        handler_acknowledge_stored(state->store, request);
    else
        request_refuse(request, ERROR_UNAVAILABLE,
                       "the connection was lost, and what had been received went back to its "
                       "channel");
}

static const struct handler handlers[] = {
    {VERB_VARIABLE_SET, handle_set},
    {VERB_VARIABLE_GET, handle_get},
    {VERB_VARIABLE_LIST, handle_list_variables},
    {VERB_VARIABLE_REMOVE, handle_remove},
    {VERB_PUSH, handle_push},
    {VERB_PUSH_DONE, handle_push_done},
    {VERB_POP, handle_pop},
    {VERB_TAKEN, handle_taken},
    {VERB_CHANNEL_CLOSE, handle_close_channel},
    {VERB_CHANNEL_REOPEN, handle_reopen},
};

void state_register(struct state *state, struct api *api)
{
    state->channels.api = api;
    api_register(api, handlers, COUNT_OF(handlers), state);
}
