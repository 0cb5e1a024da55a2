/* The user's side of the shared variable and the channel. */
#include "state.pb-c.h"
#include "user/user.h"
#include "virtual/disk.h"

enum {
    PUSHERS = 2,
    POPPERS = 2,
    PUSHED_BASE = 2 * SENT_BASE
};

struct popper {
    struct sim_call pop, taken;
    uint64_t value;
};

static struct sim_call setter, pushers[PUSHERS];
static struct popper poppers[POPPERS];
static uint64_t last_value;
static unsigned tries; /* by user_serve_channel(), since anything last happened */
static uint64_t progress_seen;
static void (*on_ready)(void);

static Wire__NamedValue *new_value(const char *name)
{
    Wire__NamedValue *named = world_new(Wire__NamedValue);
    wire__named_value__init(named);
    named->name = unconst(name);
    named->value = world_new(Wire__Value);
    wire__value__init(named->value);
    named->value->type = WIRE__VALUE_TYPE__VALUE_I64;
    last_value++;
    named->value->data = (ProtobufCBinaryData){
        sizeof last_value, (uint8_t *)world_copy(&last_value, sizeof last_value)};
    return named;
}

static uint64_t number_of(const Wire__Value *value)
{
    return number_in_value(false, value->data.data, value->data.len);
}

static void on_done(struct sim_call *call, const struct error *refusal)
{
    require(!refusal, "%s was refused: %s", call->name, refusal->message);
}

static void on_set(struct sim_call *call, const struct error *refusal)
{
    on_done(call, refusal);
    void (*ready)(void) = on_ready;
    on_ready = NULL;
    if (ready)
        ready();
}

void user_set_variable(void)
{
    if (setter.under_way)
        return;
    Wire__NamedValue *value = new_value(SHARED_VARIABLE);
    value->key = user_new_key();
    setter = (struct sim_call){
        .name = "var set", .verb = VERB_VARIABLE_SET, .message = value, .answered = on_set};
    values_note_variable(last_value);
    call_send(&setter);
}

static void on_pushed(struct sim_call *call, const struct error *refusal)
{
    on_done(call, refusal);
    tries = 0;
    values_note_taken(number_of(((const Wire__PushRequest *)call->message)->value->value));
}

void user_push(void)
{
    for (struct sim_call *call = pushers; call < pushers + PUSHERS; call++) {
        if (call->under_way)
            continue;
        const uint64_t sender[2] = {world.seed, 0x5e4de2 + (uint64_t)(call - pushers)};
        Wire__PushRequest *push = world_new(Wire__PushRequest);
        wire__push_request__init(push);
        push->value = new_value(CHANNEL);
        push->sender =
            (ProtobufCBinaryData){sizeof sender, (void *)world_copy(sender, sizeof sender)};
        push->sequence = last_value;
        *call = (struct sim_call){.name = arena_printf(&world.arena, "push %" PRIu64, last_value),
                                  .verb = VERB_PUSH,
                                  .message = push,
                                  .answered = on_pushed};
        values_note_offer(last_value);
        call_send(call);
        return;
    }
}

/* Only a broken connection lets another receiver have the value first. */
static void on_taken(struct sim_call *call, const struct error *refusal)
{
    const struct popper *self = container_of(call, struct popper, taken);
    if (!self->pop.was_cut)
        on_done(call, refusal);
    if (!refusal)
        values_note_popped(self->value);
}

static void on_lent(struct sim_call *call, void *message)
{
    struct popper *self = container_of(call, struct popper, pop);
    const Wire__PopReply *reply = message;
    self->value = number_of(reply->value);
    trace("pop: gets %" PRIu64, self->value);
    tries = 0;
    call->impatient = true;
    self->taken = (struct sim_call){
        .name = "taken", .verb = VERB_TAKEN, .message = reply->receipt, .answered = on_taken};
    call_send(&self->taken);
}

void user_pop(void)
{
    Wire__StateName *name = world_new(Wire__StateName);
    wire__state_name__init(name);
    name->name = CHANNEL;
    name->key = user_new_key();
    for (struct popper *self = poppers; self < poppers + POPPERS; self++) {
        if (self->pop.under_way || self->taken.under_way)
            continue;
        self->pop = (struct sim_call){.name = "pop",
                                      .verb = VERB_POP,
                                      .message = name,
                                      .answered = on_done,
                                      .streamed = on_lent};
        call_send(&self->pop);
        return;
    }
}

void user_state_begin(void (*ready)(void))
{
    last_value = PUSHED_BASE;
    tries = 0;
    progress_seen = 0;
    on_ready = ready;
    user_set_variable();
}

void user_state_end(void)
{
    for (size_t i = 0; i < PUSHERS; i++)
        call_abandon(&pushers[i]);
    for (size_t i = 0; i < POPPERS; i++)
        call_abandon(&poppers[i].pop);
}

bool user_serve_channel(void)
{
    const uint64_t progress = disk.records + world.daemon_began;
    tries = progress == progress_seen ? tries : 0;
    progress_seen = progress;
    if (tries == 2)
        return false;
    user_state_end();
    (tries++ ? user_pop : user_push)();
    return true;
}
