/* A run inside a host: the daemon's orders become the engine's calls, and its messages events. */
#include "base/mem.h"
#include "workers/inside.h"

/* An effect that the daemon has. Ids are never reused, as a late message may still bear one. */
struct guest_effect {
    uint64_t id;
    struct effect *effect;
    const struct effect_result *executed;
};

static uint64_t id_of(const struct effect *effect)
{
    return ((const struct guest_effect *)effect->data)->id;
}

static struct effect *effect_of(const struct guest *guest, uint64_t id)
{
    return ((struct guest_effect *)map_get(&guest->effects, MAP_ID(id)))->effect;
}

static void send_counted(struct guest *guest, unsigned verb, const void *message)
{
    guest->copied_bytes += guest->inside->out.enclosures.copied;
    inside_send(guest->inside, guest->id, verb, message);
}

static struct run *create_run(struct guest *guest, struct plan *plan, const Host__Start *start,
                              struct error *error)
{
    struct inside *inside = guest->inside;
    struct run_failure *failures = parcel_array(&inside->in, struct run_failure, start->n_failures);
    for (size_t i = 0; i < start->n_failures; i++)
        failures[i] = (struct run_failure){start->failures[i]->path, start->failures[i]->message};
    struct value_list params;
    struct run *run = NULL;
    if (parcel_take_values(&inside->in, start->params, start->n_params, &params, error)) {
        const struct run_options options = {.params = params.count ? params.items : NULL,
                                            .data = guest,
                                            .tag = start->tag,
                                            .dispatch = (enum graph_dispatch)start->dispatch,
                                            .strategy = (enum graph_strategy)start->strategy,
                                            .priority = start->priority,
                                            .fail_fast = start->fail_fast,
                                            .max_fails = start->max_fails,
                                            .open = start->open,
                                            .paused = start->paused,
                                            .trace = start->trace,
                                            .dry_run = start->dry_run,
                                            .dry_kernels =
                                                *start->dry_kernels ? start->dry_kernels : NULL,
                                            .recorded = start->recorded,
                                            .failures = failures,
                                            .failure_count = start->n_failures};
        run = run_create(inside->engine, plan, &options, error);
    }
    value_list_fini(&params);
    return run;
}

static void destroy(struct guest *guest)
{
    map_remove(&guest->inside->runs, MAP_ID(guest->id));
    run_destroy(guest->run);
    vec_each (&guest->parts, plan)
        plan_release(*plan);
    vec_fini(&guest->parts);
    map_fini(&guest->graphs);
    map_fini(&guest->effects);
    free(guest);
}

void guest_start(struct inside *inside, uint32_t id, const Host__Start *start)
{
    struct guest *guest = mem_new(struct guest);
    struct plan *plan = inside->plans[start->plan];
    struct error *error = &inside->plan_error;
    *guest = (struct guest){.inside = inside, .id = id, .traced = start->trace};
    guest->run = plan ? create_run(guest, plan, start, error) : NULL;
    if (!guest->run) {
        Host__Answer refusal = HOST__ANSWER__INIT;
        refusal.error_code = error->code;
        refusal.error = error->message;
        inside_send(inside, id, HOST__EVENT__EVENT_ENDED, &refusal);
        destroy(guest);
        return;
    }
    guest_add_part(guest, plan);
    mem_check(map_put(&inside->runs, MAP_ID(id), guest));
    inside->running++;
    if (start->recorded)
        inside_send(inside, id, HOST__EVENT__EVENT_RUNNING, &(Host__Number)HOST__NUMBER__INIT);
    if (run_start(guest->run))
        guest_send_end(guest);
}

static void complete(struct guest *guest, const Host__Result *message)
{
    struct guest_effect *entry = map_remove(&guest->effects, MAP_ID(message->effect));
    struct effect *effect = entry->effect;
    struct kept_result kept = {0};
    struct error error;
    if (message->executed)
        effect_complete(effect, entry->executed);
    else if (parcel_take_result(&guest->inside->in, message, &kept, &error))
        effect_complete(effect, &kept.result);
    else
        effect_complete(effect,
                        &(struct effect_result){.state = TASK_FAILED, .message = error.message});
    kept_result_fini(&kept);
    free(entry);
}

void guest_obey(struct guest *guest, unsigned verb, const void *message)
{
    const Host__Number *number = message;
    switch (verb) {
    case HOST__ORDER__ORDER_DESTROY:
        destroy(guest);
        break;
    case HOST__ORDER__ORDER_CANCEL:
        run_cancel(guest->run);
        break;
    case HOST__ORDER__ORDER_STEP:
        (void)run_step(guest->run);
        break;
    case HOST__ORDER__ORDER_CLOSE:
        run_close(guest->run);
        break;
    case HOST__ORDER__ORDER_PAUSE:
        run_pause(guest->run, number->number != 0);
        break;
    case HOST__ORDER__ORDER_STARTED:
        effect_started(effect_of(guest, number->number));
        break;
    case HOST__ORDER__ORDER_EXECUTE:
        effect_execute(effect_of(guest, number->number));
        break;
    case HOST__ORDER__ORDER_COMPLETE:
        complete(guest, message);
        break;
    default:
        guest_answer(guest, message);
    }
}

Host__Place *guest_place(const struct guest *guest, const struct graph *graph, uint32_t task,
                         uint32_t top, const char *path)
{
    struct arena *arena = &guest->inside->out.arena;
    Host__Place *place = mem_must(arena_new(arena, Host__Place));
    host__place__init(place);
    place->task = task;
    place->top = top;
    place->path = mem_must(arena_text(arena, path));
    const struct map_entry *entry = map_find(&guest->graphs, MAP_ID((uintptr_t)graph));
    place->part = entry ? (uint32_t)(entry->number >> 32) : 0;
    place->graph = entry ? (uint32_t)entry->number : 0;
    return place;
}

void guest_add_part(struct guest *guest, struct plan *plan)
{
    /* The first part's top graph needs no entry, so a plain call makes no table. */
    for (uint32_t i = guest->parts.count == 0; i < plan->program.graphs.count; i++) {
        struct map_entry *entry = mem_must(
            map_insert(&guest->graphs, MAP_ID((uintptr_t)program_graph(&plan->program, i))));
        entry->number = (uint64_t)guest->parts.count << 32 | i;
    }
    mem_check(vec_push(&guest->parts, plan_retain(plan)));
}

static void put_attribute_values(struct parcel *parcel, const struct effect *effect,
                                 Host__Effect *message)
{
    const struct attributes rows = graph_attributes(effect->graph, effect->task);
    struct value *values = parcel_array(parcel, struct value, rows.count);
    message->refs = parcel_array(parcel, uint32_t, rows.count);
    for (const struct graph_attribute *row = rows.items; row < rows.items + rows.count; row++) {
        if (row->key != KEY_ENV && row->key != KEY_STDIN)
            continue;
        values[message->n_refs] = *effect_value(effect, row->ref);
        message->refs[message->n_refs++] = row->ref;
    }
    message->n_ref_values = message->n_refs;
    message->ref_values = parcel_put_values(parcel, values, message->n_refs);
}

static void report_effect(struct guest *guest, struct effect *effect)
{
    struct guest_effect *entry = mem_new(struct guest_effect);
    *entry = (struct guest_effect){.id = ++guest->last_effect, .effect = effect};
    effect->data = entry;
    mem_check(map_put(&guest->effects, MAP_ID(entry->id), entry));

    struct parcel *parcel = &guest->inside->out;
    Host__Effect message = HOST__EFFECT__INIT;
    message.id = id_of(effect);
    message.kind = effect->kind;
    message.place = guest_place(guest, effect->graph, effect->task, effect->top, effect->path);
    message.digest_low = effect->digest.low;
    message.digest_high = effect->digest.high;
    message.name = parcel_text(effect->name);
    message.ref = effect->ref;
    message.number = effect->number;
    message.wants_value = effect->wants_value;
    /* A kernel runs here, so the daemon has no use for its inputs. */
    message.n_inputs = effect->kind == EFFECT_KERNEL ? 0 : effect->input_count;
    message.inputs = parcel_put_values(parcel, effect->inputs, message.n_inputs);
    if (effect->kind == EFFECT_COMMAND) {
        message.n_bindings = effect->binding_count;
        message.bindings = parcel_put_bindings(parcel, effect->bindings, effect->binding_count);
        message.variable_count = effect->variable_count;
        put_attribute_values(parcel, effect, &message);
    }
    send_counted(guest, HOST__EVENT__EVENT_EFFECT, &message);
}

void guest_report(struct guest *guest, const struct message *message)
{
    struct parcel *parcel = &guest->inside->out;
    Host__Result result = HOST__RESULT__INIT;
    Host__Failure *failure = NULL;
    switch (message->kind) {
    case MESSAGE_EFFECT:
        report_effect(guest, message->effect);
        break;
    case MESSAGE_CANCEL:
        result.effect = id_of(message->effect);
        result.number = message->timed_out;
        send_counted(guest, HOST__EVENT__EVENT_STOP, &result);
        break;
    case MESSAGE_EXECUTED:
        ((struct guest_effect *)message->effect->data)->executed = message->result;
        result = parcel_put_result(parcel, id_of(message->effect), message->result);
        send_counted(guest, HOST__EVENT__EVENT_EXECUTED, &result);
        break;
    case MESSAGE_FAILURE:
        failure = parcel_put_failure(parcel, message->failure);
        failure->top = message->top;
        send_counted(guest, HOST__EVENT__EVENT_FAILURE, failure);
        break;
    default:
        break;
    case MESSAGE_ENDED:
        guest_send_end(guest);
        break;
    }
}
